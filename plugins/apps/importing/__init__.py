"""`runner import`."""
