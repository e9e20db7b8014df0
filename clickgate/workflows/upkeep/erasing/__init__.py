"""Takes the values of an erasure out of each store. Every step can be rerun, and needs only their digests."""
