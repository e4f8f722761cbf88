"""Coaches: what the learners face."""
