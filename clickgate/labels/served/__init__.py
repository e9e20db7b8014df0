"""Turns the service's prediction log into impressions for the join, one window of time at once."""
