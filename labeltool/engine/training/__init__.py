"""Training and validating numbered models, and measuring what further labels gain."""
