"""Commands: plan and settle."""
