"""What a task is: its states, its legal moves, and what each event does to it. No I/O."""
