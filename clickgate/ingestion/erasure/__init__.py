"""What is on record about erased values, and how they are kept out of rows, files and texts."""
