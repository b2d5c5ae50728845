"""The summary and the report of a backtest."""
