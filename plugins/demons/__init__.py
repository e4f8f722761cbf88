"""Demons: general value functions, and the parts of their questions."""
