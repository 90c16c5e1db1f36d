"""Demand response: whom to call for an event, and afterwards what they delivered."""
