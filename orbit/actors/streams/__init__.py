"""The actor that appends to streams."""
