"""Agents: from observations to actions."""
