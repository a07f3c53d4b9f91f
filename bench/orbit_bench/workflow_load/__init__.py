"""The `orbit-workflow-load` command."""
