"""The error that users see when the job cannot start or must stop."""


class JobError(Exception):
    """A one-line account of what is wrong and, where possible, what to do."""
