"""Replaying the nightly job on the past."""
