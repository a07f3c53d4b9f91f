"""The workflow interpreter. `interpreter` and `controls` are its entrances; a `Run` collects what they decide."""
