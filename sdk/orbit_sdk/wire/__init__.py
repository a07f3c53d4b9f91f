"""What travels between clients, workers and nodes. Each type is defined here once, for both ends."""
