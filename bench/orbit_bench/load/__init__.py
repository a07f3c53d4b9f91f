"""Load tools for a node that is already running. They need only the SDK, and not the `bench` extra."""
