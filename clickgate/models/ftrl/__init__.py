"""The factorization machine that learns by FTRL-Proximal."""
