"""A session actor for each worker process, and their parent."""
