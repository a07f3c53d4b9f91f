"""Measures Orbit alone, at size: under a large backlog, and through each of its interfaces."""
