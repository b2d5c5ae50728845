"""Reasons in features: what drove the models' score, and what the learner has added to it."""
