"""Reads of what waiting work can still call, for checking a deploy."""
