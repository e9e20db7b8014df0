"""Trains and prunes the torch models."""
