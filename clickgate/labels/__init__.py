"""The one join of impressions, from files or from the service, to the events that followed them.

Impressions and events are stored as they came. The log's rows are derived from them, and `join.join` brings
those into line with whatever has been delivered or removed, so the order of arrival leaves no trace.
"""
