"""Bytewax operators for a dataflow of your own."""

from flows.library.operators import DecideOut, decide

__all__ = ["DecideOut", "decide"]
