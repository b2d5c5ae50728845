from types import SimpleNamespace

import pytest

from tests.support.lineups import drifting, models_of


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    root, stream = tmp_path_factory.mktemp("models"), drifting()
    return SimpleNamespace(
        old=models_of(root / "old", stream),
        alike=models_of(root / "alike", stream, rounds=39),
        # It has seen the future, so that it is far better than anything learned.
        better=models_of(root / "better", stream, slice(4000, None), rounds=150, count=2),
        broken=models_of(root / "broken", stream, shuffled=True),
        narrow=models_of(root / "narrow", stream, columns=[5, 4, 3, 2]),
    )
