"""Logistic regression: w0 + Σ w_i x_i."""

from clickgate.models.network import Network


class LogisticRegression(Network):
    embedded = False
