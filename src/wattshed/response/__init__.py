"""Demand-response events: whom to call, and what they delivered."""
