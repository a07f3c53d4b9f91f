"""`orbit worker`: the supervisor, and the worker processes that it keeps running."""
