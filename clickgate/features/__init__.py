"""From stored rows to what a model reads: counts, splits, data sets and the encoder."""
