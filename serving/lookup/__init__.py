"""Looks up the features of a request's entities."""
