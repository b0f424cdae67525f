"""Reading users' tables as Arrow batches. Both engines and scoring share these readers."""
