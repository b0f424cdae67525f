"""The saved model: its files, and scoring with it."""
