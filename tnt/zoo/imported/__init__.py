"""Other libraries' forests as the first stage, read without importing those libraries."""
