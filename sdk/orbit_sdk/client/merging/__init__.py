"""Calls that are made at the same moment share a request."""
