"""The workflow interpreter. Start at `interpreter`; a `Run` is one instance, and collects what is decided about it."""
