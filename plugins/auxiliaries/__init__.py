"""Auxiliary losses: more to learn from the same steps."""
