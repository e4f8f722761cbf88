"""Self-play, and scoring against a fixed opponent."""
