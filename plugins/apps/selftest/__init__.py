"""`runner selftest`."""
