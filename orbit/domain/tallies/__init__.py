"""Counts of what became of work, for the stored roll-ups and the metrics alike."""
