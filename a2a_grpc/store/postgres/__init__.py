"""The shared store: any number of processes act as one agent, and PostgreSQL does all the coordination."""
