"""`runner ui`. The server only reads folders and leaves requests; whatever needs torch or an env runs in a worker."""
