"""Synthetic fleets and homes, with their ground truth."""
