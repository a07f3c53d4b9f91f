"""The actors that own live state, in a folder for each subject."""
