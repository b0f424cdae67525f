"""The `tnt` command."""
