"""Commands: forecast and backtest."""
