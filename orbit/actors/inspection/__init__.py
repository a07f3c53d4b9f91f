"""Looks at a node's actors on behalf of one namespace, and shows it nothing of any other."""
