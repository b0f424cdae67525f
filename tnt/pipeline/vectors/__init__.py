"""The terms stage, which fits James-Stein vectors before the teacher. All later stages start from their scores."""
