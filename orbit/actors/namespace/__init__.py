"""One namespace's supervisor, what its actors share, and the actors that serve it as a whole."""
