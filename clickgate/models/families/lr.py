"""Logistic regression: w0 + Σ w_i x_i.

For clicks, see Richardson, Dominowska and Ragno (2007), "Predicting Clicks: Estimating the Click-Through Rate
for New Ads".
"""

from clickgate.models.network import Network


class LogisticRegression(Network):
    embedded = False
