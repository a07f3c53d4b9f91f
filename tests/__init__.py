"""Orbit's tests."""
