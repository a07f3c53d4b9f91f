"""The commands that use a node through its API, and `orbit worker`."""
