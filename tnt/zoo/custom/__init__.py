"""A user's own torch module as the teacher or the student."""
