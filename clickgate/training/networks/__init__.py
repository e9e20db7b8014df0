"""Fits and prunes the torch families."""
