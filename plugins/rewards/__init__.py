"""Reward signals: what an updater learns from."""
