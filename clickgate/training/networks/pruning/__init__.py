"""DeepLight: magnitude pruning in stages, while training goes on."""
