"""Commands: learn, disaggregate and score."""
