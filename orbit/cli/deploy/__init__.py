"""`orbit deploy check`."""
