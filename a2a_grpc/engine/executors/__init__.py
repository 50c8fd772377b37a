"""What stands between an agent's own functions and a turn: threads, typed skills, answers and the lifespan."""
