"""The library's keyword arguments as settings, and all its refusals as one kind of error."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from flows.errors import JobError
from flows.settings.loading import Tables, flag_settings, load_settings, suggestion
from flows.settings.tree import Settings
from learners.errors import LearnerError
from producers.errors import InputError

Location = str | PathLike[str]
Config = Location | Mapping[str, Mapping[str, Any]] | None
"""A settings file, or its tables."""

IN_MEMORY: Tables = {"ledger": {"max_entries": 1_000_000}}
"""The defaults where records are held in memory. The job's keep them on disk."""


class Options(TypedDict, total=False):
    """The command line's flags, as keyword arguments. They override `config`."""

    fp_cost: float
    fn_cost: float
    feedback: Literal["full", "selective", "bandit"]
    audit: float
    max_fpr: float
    shadow: bool
    freeze: bool
    seed: int | str


def settings_from(
    config: Config, options: Mapping[str, Any], defaults: Tables, **named: Any
) -> Settings:
    """No `BOLTZFLOW_*` variable counts, so that the caller's code says all."""
    for name in options.keys() - Options.__annotations__.keys():
        hint = suggestion(name, [*Options.__annotations__, *named])
        raise TypeError(f"unexpected keyword argument {name!r}{hint}")
    flags = {name: _plain(value) for name, value in {**options, **named}.items()}
    try:
        source = config if config is None or isinstance(config, Mapping) else Path(config)
        return load_settings(source, flag_settings(**flags), {}, defaults)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


@contextmanager
def as_input_errors() -> Iterator[None]:
    try:
        yield
    except (JobError, LearnerError) as error:
        raise InputError(str(error)) from None


def _plain(value: Any) -> Any:
    if isinstance(value, PathLike):
        return Path(value)
    return value.item() if isinstance(value, np.generic) else value
