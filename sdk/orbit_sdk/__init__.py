"""The Orbit SDK."""
