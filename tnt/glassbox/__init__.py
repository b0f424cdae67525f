"""What can be done with a model whose every addend reads one column or two: edits, and a points table."""
