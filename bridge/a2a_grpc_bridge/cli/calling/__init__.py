"""The client commands, with the flags, output and exit codes of the A2A project's CLI specification."""
