"""Builds Bentos, starts them and tries them."""
