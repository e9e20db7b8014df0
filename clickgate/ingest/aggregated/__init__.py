"""Reports whose lines count many impressions each."""
