"""Evidently's reports, dashboard and UI, and the pages beside them."""
