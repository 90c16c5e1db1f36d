"""Commands: analyze, segment, assign and update."""
