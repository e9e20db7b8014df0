"""How stored rows are read back, and what is on record about them."""
