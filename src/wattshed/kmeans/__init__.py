"""One-pass k-means on plain arrays."""
