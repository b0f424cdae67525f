"""The cascade of forests from "Deep Forest"."""
