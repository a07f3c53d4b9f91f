"""The actors that operators deal with: tokens, the audit, quarantine and retention."""
