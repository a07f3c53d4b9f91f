"""The least Django project that submits through its outbox."""
