"""Labels rows with the events of further objectives, such as likes and conversions.

A click is written into the log, and its row waits for it. No row can wait for an event that may take weeks,
and writing each one in would keep replacing partitions that counts and models have learned. So these events
are looked up whenever rows are read, and each label comes with its maturity.
"""
