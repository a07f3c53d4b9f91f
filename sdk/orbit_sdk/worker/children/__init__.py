"""Tracks the processes that handlers start, and kills those that outlive their attempt or their worker."""
