"""`runner play`."""
