"""The buckets have moved to `clickgate.measures.buckets`."""

from clickgate.measures.buckets import Bucketed

__all__ = ["Bucketed"]
