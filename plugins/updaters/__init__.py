"""Updaters: from steps to new weights."""
