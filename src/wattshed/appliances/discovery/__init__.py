"""Appliances from the mains alone: events -> pulses -> bursts -> clusters -> loads -> a model, with names."""

from wattshed.appliances.discovery.fitting import discover
from wattshed.appliances.discovery.sample import sample_of

__all__ = ["discover", "sample_of"]
