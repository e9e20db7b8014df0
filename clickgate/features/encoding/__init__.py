"""Turns raw values into the ids that a model reads: by a vocabulary, or by hashing."""
