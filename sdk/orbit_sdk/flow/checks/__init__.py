"""Refuses a workflow function whose graph would not do what its Python says. `checker` is the place to start."""
