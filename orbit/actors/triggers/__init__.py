"""The actors that keep schedules and subscriptions, and start their work."""
