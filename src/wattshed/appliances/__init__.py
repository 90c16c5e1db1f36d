"""Mains power split into appliances."""
