"""`runner tune`: a search whose trials are ordinary runs."""
