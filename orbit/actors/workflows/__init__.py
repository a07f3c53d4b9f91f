"""The `definitions` actor starts instances, `workflows` loads and evicts them, and each has an `instance` actor."""
