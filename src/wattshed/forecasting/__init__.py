"""Forecasts of virtual consumers, and their errors."""
