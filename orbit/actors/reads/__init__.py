"""The actor that reads stored records for routes, and waits for work to come to rest."""
