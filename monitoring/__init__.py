"""Evidently reports, dashboards and alert rules."""
