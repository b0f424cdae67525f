"""Images as input, and the teacher that reads them."""
