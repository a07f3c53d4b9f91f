"""Load tools, peer comparison and fault scripts, on the public SDK alone."""
