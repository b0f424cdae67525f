"""Trees that are trained inside a network: neural decision forests, NBDT and dTNT."""
