"""From stored rows to what a model reads: counts, side tables, splits and data sets."""
