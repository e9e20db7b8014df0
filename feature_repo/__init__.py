"""Feast definitions derived from the configuration, and access to the store."""
