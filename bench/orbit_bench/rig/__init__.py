"""Real processes on loopback, and the means to break them. Tests, fault scripts and benchmarks share these."""
