"""Stable-Baselines3 models as runs, and RL Baselines3 Zoo entries as experiment files. Neither library is imported."""
