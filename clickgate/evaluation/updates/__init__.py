"""The gate for a model that keeps learning. It judges each new slice of rows before the model learns it."""
