"""Measures a private deployment at size: under a backlog, through each interface, and with a stalled consumer."""
