"""`--swap TIME=DIR`: the models that a backtest changes to, and when."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from flows.errors import JobError
from flows.settings.models import load_with
from flows.settings.setup import Setup
from flows.settings.tree import Settings
from learners.classifiers.scorer import Scorer, read_features
from learners.features import FeatureSet, union
from producers.errors import InputError
from producers.messages.times import iso_time, milliseconds

Swap = tuple[int, Path]


def parse_swap(text: str) -> Swap:
    when, _, folder = (part.strip() for part in text.partition("="))
    if not when or not folder:
        raise JobError(f"--swap takes TIME=DIR, such as 2024-03-01=new-models, not {text!r:.100}")
    try:
        return milliseconds(when), Path(folder)
    except InputError as error:
        raise JobError(f"--swap {text:.100}: {error}") from None


class SwapSchedule:
    """All are checked at once, and each is loaded in its turn: a year of them need not fit."""

    def __init__(self, swaps: Sequence[Swap], settings: Settings, first: Scorer | None) -> None:
        self._waiting, self._models = deque(sorted(swaps)), settings.models
        self.times = [time for time, _ in self._waiting]
        self.features: FeatureSet | None = first.features if first else None
        """All that any of the models reads."""
        if len(set(self.times)) < len(self.times):
            raise JobError("two of --swap have the same time; keep one")
        read = {first.folder: first.features} if first else {}
        for folder in dict.fromkeys(folder for _, folder in self._waiting):
            if not first or not self.features:
                raise JobError("--swap needs --models, which decide until the first swap")
            features, classes, _ = read_features(folder, settings.models.categories)
            if classes != first.classes:
                raise JobError(f"{folder} has {classes} classes, but --models has {first.classes}")
            self.features, read[folder] = union([self.features, features]), features
        for folder, features in read.items():
            if self.features and not features.fits(self.features):
                raise JobError(
                    f"{folder} needs {features.width:,} features, and all models together "
                    f"{self.features.width:,}; train all with feature names, to match them by"
                )

    def due(self, time: int) -> Iterator[tuple[Path, Scorer]]:
        while self._waiting and self._waiting[0][0] <= time:
            folder = self._waiting.popleft()[1]
            yield folder, load_with(self._models, folder)

    def warnings(self, setup: Setup) -> list[str]:
        """Once the stream has ended."""
        forgets = self.times and not setup.takes_lineups
        afresh = f"{setup.learner} starts afresh at each swap; only adaptive keeps what it learned."
        return [afresh] * bool(forgets) + [
            f"The swap to {folder} at {iso_time(time)} is after the last event, and did not happen."
            for time, folder in self._waiting
        ]
