"""The decider and its ledger, shared by the job and the backtest."""
