"""The gate, which judges a challenger against its rivals, with its report and the importance of fields."""
