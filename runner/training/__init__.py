"""The driver, and the run that it drives."""
