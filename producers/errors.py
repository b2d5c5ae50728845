"""The error that users see when input cannot be read or sent."""


class InputError(ValueError):
    """A one-line account of what is wrong and, where possible, what to do."""
