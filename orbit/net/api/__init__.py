"""The HTTP API, with no sockets: authentication, routes, views, OpenAPI and metrics."""
