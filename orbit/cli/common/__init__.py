"""What the commands share: options, errors and output."""
