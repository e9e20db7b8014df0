"""Immutable versions, their verdicts, and the record of what is served."""
