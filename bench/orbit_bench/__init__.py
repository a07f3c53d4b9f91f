"""Benchmarks and fault scenarios. They use Orbit as its users do, through its commands and public SDK.

- `rig` starts real processes, and breaks the links between them. `rig.deployment` is the place to begin.
- `load` puts load on a node that is already running.
- `scale` measures a private deployment at size.
- `faults` breaks a private cluster while it works.
- `compare` measures Orbit beside other systems.
"""
