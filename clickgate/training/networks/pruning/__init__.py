"""Magnitude pruning in stages, while training goes on.

"The paper", here and in `training.method`, is Deng et al. (2021), "DeepLight: Deep Lightweight Feature
Interactions for Accelerating CTR Predictions in Ad Serving".
"""
