"""Envs: adapters for families of tasks."""
