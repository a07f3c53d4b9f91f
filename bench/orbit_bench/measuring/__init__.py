"""What the load tools share: flags, the submit phase, the checks and the statistics."""
