"""The checks that turn a challenger's and its rivals' scores into a verdict."""
