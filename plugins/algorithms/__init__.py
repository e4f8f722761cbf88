"""The updaters of the standard algorithms, with their agents and explorations."""
