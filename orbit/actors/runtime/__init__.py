"""Mailboxes, the dispatcher, timers and supervisors. Nothing here knows about tasks."""
