"""The commands that open the database: `orbit dev`, `orbit serve` and `orbit-admin`."""
