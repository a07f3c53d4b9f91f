"""`orbit-faults`: breaks a real cluster on loopback while it works, and checks what Orbit promises."""
