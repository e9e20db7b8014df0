"""Raw click logs in, checked Parquet partitions out."""
