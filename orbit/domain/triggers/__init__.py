"""What starts work without a call: schedules and subscriptions."""
