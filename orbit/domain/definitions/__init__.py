"""Workflow definitions: checking them, compiling them, and keeping their versions."""
