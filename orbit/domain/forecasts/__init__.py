"""Which calls waiting work can still make, and with what inputs, for checking a deploy."""
