"""What clickgate is measured against, each set up to be at its best."""
