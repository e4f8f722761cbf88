"""`runner sync`."""
