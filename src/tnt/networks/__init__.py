"""Teachers, and what the training loop asks of any network."""
