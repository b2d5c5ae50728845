"""Limits that an operator puts on any learner."""
