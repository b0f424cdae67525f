"""Long tables as sequences, and the teachers that read them."""
