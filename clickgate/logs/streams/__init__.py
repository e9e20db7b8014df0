"""Joins impressions that have no label to clicks that come in files of their own.

Both streams are stored as they came. The log's rows are derived from them, and `join.join` brings those
into line with whatever has been delivered or removed, so the order of arrival leaves no trace.
"""
