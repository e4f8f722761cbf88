"""Callbacks: they hear events and keep their own output."""
