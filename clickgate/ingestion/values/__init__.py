"""The rules by which a cell's text becomes a category, a number or a time, wherever it comes from."""
