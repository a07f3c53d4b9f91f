"""The rules, as transitions with no I/O: time and ids are passed in."""
