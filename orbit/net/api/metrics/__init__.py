"""Prometheus metrics. Apart from commits, all are read from the actors' own counts when a scrape asks."""
