"""How an engine's state is kept: plain arrays in checksummed logs, in any store."""
