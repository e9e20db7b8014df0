"""Each view's table of feature rows: how it is stored, kept up to date, and mirrored online."""
