"""A factorization machine learned incrementally by FTRL-Proximal."""
