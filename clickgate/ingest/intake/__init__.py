"""The way of a delivery into the store: finding it, knowing it again, sifting its rows and writing them."""
