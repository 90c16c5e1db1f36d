"""Commands: simulate and demo."""
