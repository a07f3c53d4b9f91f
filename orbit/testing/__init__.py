"""The real engine in this process, on virtual time."""
