"""The commands that need only the SDK. The `orbit` command offers them too."""
