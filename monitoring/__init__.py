"""Evidently's reports, dashboard and UI, and the content policy that every page is served under."""
