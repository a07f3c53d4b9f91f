"""The `orbit` and `orbit-admin` commands."""
