"""The actor that keeps the history of what became of tasks."""
