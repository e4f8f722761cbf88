"""Unity games, through the protocol of the ML-Agents package."""
