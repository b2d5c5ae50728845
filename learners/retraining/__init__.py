"""Labelled events with their features, and the challengers that are trained on them."""
