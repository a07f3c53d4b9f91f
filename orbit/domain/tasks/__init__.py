"""What a task is, and how it goes from admission to its outcome."""
