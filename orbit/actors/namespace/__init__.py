"""One namespace's supervisor, and what its actors have in common."""
