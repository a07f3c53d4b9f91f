"""`orbit-load` and `orbit-exec-load`, which share their flags, their submits and their report."""
