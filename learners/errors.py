"""The error that users see when a model or a learner cannot be used."""


class LearnerError(ValueError):
    """A one-line account of what is wrong and, where possible, what to do."""
