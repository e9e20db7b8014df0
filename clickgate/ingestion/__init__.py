"""Turns raw click logs into checked Parquet partitions.

A row's way leads through the packages in this order:

    sources      find the delivered files, and unpack them
    formats      split a file into numbered rows of cells
    values       say what a cell means as a category, a number or a time
    aggregated   turn the lines of a report into weighted rows
    checks       tell good rows from bad ones, judge the batch, and quarantine what fails
    duplicates   find the rows that the log holds already, or that correct it
    intake       run those steps on one batch, and commit it
    stored       read the stored rows back

`storing` is the way in for logs, and `reading` for files to score. `inference` proposes a configuration.
"""
