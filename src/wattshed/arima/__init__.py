"""ARIMA on plain arrays."""
