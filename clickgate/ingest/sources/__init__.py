"""Where delivered rows come from."""
