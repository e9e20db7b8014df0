"""Measures, paired intervals and the verdict on a challenger."""
