"""The models: the torch families with their parts and weights file, and FTRL's factorization machine."""
