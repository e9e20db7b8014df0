"""Reads reports, in which each line counts the clicks of many impressions."""
