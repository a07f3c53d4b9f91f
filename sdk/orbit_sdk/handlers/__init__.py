"""What a handler is, how it is called, and what it can use while it runs."""
