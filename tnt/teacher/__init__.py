"""The teacher networks, in torch."""
