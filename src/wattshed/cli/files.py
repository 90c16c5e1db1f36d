"""Commands: check and convert."""
