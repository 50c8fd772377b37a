"""What the tests share: processes, real agents, clients and short ways to say things."""
