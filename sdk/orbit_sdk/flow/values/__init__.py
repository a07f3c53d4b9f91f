"""Values that exist only when a workflow runs, and the references that stand for them while it is built."""
