"""Launchers: where the jobs of a sweep run. Ray's is in `..ray`."""
