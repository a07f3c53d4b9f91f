"""A method for each HTTP route, grouped by subject."""
