"""Evaluators: they score agents and change nothing."""
