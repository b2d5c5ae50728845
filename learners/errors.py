"""The errors that users see when a model, a learner or its state cannot be used."""


class LearnerError(ValueError):
    """A one-line account of what is wrong and, where possible, what to do."""


class DamageError(LearnerError):
    """Stored state is missing, fails its checksum, or holds a value that cannot be right."""

    def __init__(self, place: object, problem: str, advice: str) -> None:
        self.problem, self.finding = problem, f"{place} is damaged ({problem})"
        super().__init__(f"{self.finding}; {advice}")
