"""`runner tune`."""
