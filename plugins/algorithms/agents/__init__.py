"""Agents: from features to actions."""
