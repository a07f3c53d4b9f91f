"""What a node has once: its lease, its knowledge of who owns each namespace, and inspection."""
