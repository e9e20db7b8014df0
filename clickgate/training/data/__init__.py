"""Chooses the stored rows that a training reads, and joins their features."""
