"""One process of the service: it scores, and logs predictions and feedback."""
