"""The dGBDT student, in torch."""
