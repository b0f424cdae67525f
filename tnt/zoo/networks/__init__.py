"""A torch network as the saved model."""
