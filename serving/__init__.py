"""The BentoML service, its schemas and its packaging."""
