"""The pipeline, written once against `Engine`."""
