"""Reading users' tables as Arrow batches, and writing scores. Both engines and scoring share this code."""
