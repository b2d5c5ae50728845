"""Learners for labels that reveal the cost of every action."""
