"""Explorations: how an agent that has a best action comes to try others."""
