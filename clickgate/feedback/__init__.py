"""Joins clicks to served impressions, so that served traffic becomes training data."""
