"""`orbit demo`."""
