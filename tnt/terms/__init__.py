"""The kinds of term that an additive model is the sum of. Each is one file, and one line in `registry.TERMS`."""
