"""How weights are updated: Adam for the dense layers, Adagrad by row for the per-feature tables."""
