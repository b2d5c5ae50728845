"""The library's keyword arguments as settings, and all its refusals as one kind of error."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, TypedDict

from flows.errors import JobError
from flows.settings.loading import Tables, flag_settings, load_settings, suggestion
from flows.settings.tree import Settings
from learners.errors import LearnerError
from producers.errors import InputError
from producers.messages.building import plain

Location = str | os.PathLike[str]
Config = Location | Mapping[str, Mapping[str, Any]] | None
"""A settings file, or its tables."""

IN_MEMORY: Tables = {"ledger": {"max_entries": 1_000_000}}
"""The defaults where records are held in memory. The job's keep them on disk."""


class Options(TypedDict, total=False):
    """The command line's flags, as keyword arguments. They override `config`."""

    baseline_threshold: float
    score_range: tuple[float, float] | str
    fp_cost: float | str
    fn_cost: float | str
    currency: str
    harmless: str | int
    flagging: Sequence[str] | str
    feedback: Literal["full", "selective", "chargeback", "bandit"]
    audit: float
    mature_after: str | timedelta
    holdout: float
    max_fpr: float
    shadow: bool
    freeze: bool
    seed: int | str
    sharing: Literal["shared", "none"]
    retrain: bool
    keep_features: bool


def settings_from(
    config: Config, options: Mapping[str, Any], defaults: Tables, **named: Any
) -> Settings:
    """No `BOLTZFLOW_*` variable counts, so that the caller's code says all."""
    for name in options.keys() - Options.__annotations__.keys():
        hint = suggestion(name, [*Options.__annotations__, *named])
        raise TypeError(f"unexpected keyword argument {name!r}{hint}")
    flags = _setting({**options, **named})
    try:
        source = _setting(config) if config is None or isinstance(config, Mapping) else Path(config)
        return load_settings(source, flag_settings(**flags), {}, defaults)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


class as_input_errors:
    """Raises the job's and the learners' errors as InputError. A generator would cost more."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error and isinstance(error, JobError | LearnerError):
            raise InputError(str(error)) from None


def _setting(value: Any) -> Any:
    """Python's ways to say a path, a duration or a number, as the settings file says them."""
    if isinstance(value, Mapping):
        return {name: _setting(inner) for name, inner in value.items()}
    if isinstance(value, timedelta):
        return duration_text(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else plain(value)


def duration_text(span: timedelta) -> str:
    return f"{span // timedelta(milliseconds=1)}ms"
