"""`runner tune`: a search whose trials are ordinary runs. Only this package imports Optuna."""
