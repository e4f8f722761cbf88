"""`runner export`."""
