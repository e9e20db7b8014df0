"""Immutable files, and the ledger whose transactions make them count."""
