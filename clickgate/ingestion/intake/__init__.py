"""Takes a batch through the checks and into the store, and mends or withdraws it later."""
