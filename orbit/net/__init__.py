"""The listener, authentication, routes and the worker socket."""
