"""HTTP to the nodes: connections, single tries, retries, and noticing a silent node."""
