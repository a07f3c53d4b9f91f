"""The actors that own live state, one to a file."""
