"""From a user's table to a folder of models."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from flows.errors import JobError
from flows.leaks import leaking_columns
from flows.settings.roles import sounds_harmless
from flows.settings.tree import Settings
from flows.settings.vocabulary import MAX_NAMES, Vocabulary, labelling, load_vocabulary
from learners.arrays import Array, Floats, Ints
from learners.classifiers.folder import model_paths
from learners.classifiers.training import Examples, train_classifiers
from producers.tables.columns import loose_name, some_names
from producers.tables.reader import Table, open_table

_MOST_WEIGHT = 1e12
_ONLY_POSITIVES = "; if the labels list only the positives, set table.unlisted_label to the other"
_AS_A_FEATURE = {
    "baseline": "your present system's action, it cannot be the baseline for these models",
    "loss": "the real loss, it gives the label away, and new events will not have it",
    "label_source": "the label's source, it gives the label away, and new events will not have it",
}

log = logging.getLogger(__name__)


def train_table(
    table: Path,
    out: Path,
    settings: Settings,
    *,
    tree_share: float = 1.0,
    max_rows: int | None = None,
    advance: Callable[[int], None] | None = None,
) -> Examples:
    """Train the three classifiers into `out`. `advance` counts to `training_rounds(tree_share)`."""
    if out.exists() and not out.is_dir():
        raise JobError(f"{out} is a file, but the models need a folder")
    with open_table(table, settings.table, labelling=labelling(settings)) as source:
        if source.unit_doubt:
            log.warning("%s: %s. A backtest will need that", table, source.unit_doubt)
        if not settings.decisions.labels and {*source.label_values} <= {*source.classes}:
            settings = replace(
                settings, decisions=replace(settings.decisions, labels=source.classes)
            )
        examples = _read_examples(source, settings, max_rows)
    written = train_classifiers(examples, out, tree_share=tree_share, advance=advance)
    if others := [path.name for path in model_paths(out) if path not in written]:
        log.warning("%s also holds %s, which --models will load too", out, ", ".join(others))
    return examples


def _read_examples(table: Table, settings: Settings, max_rows: int | None) -> Examples:
    if not table.width:
        raise JobError(
            f"{table.path} has a column of scores, and training needs features; "
            'to train on its other columns, set table.scores = ""'
        )
    vocabulary = _vocabulary(table, settings)
    codes = {value: _label_code(value, vocabulary, table) for value in table.label_values}
    size = min(table.rows, max_rows or table.rows)
    _check_memory(table, size)
    chosen = np.zeros(table.rows, bool)
    chosen[np.random.default_rng(0).choice(table.rows, size, replace=False)] = True
    features, labels = np.empty((size, table.width), table.dtype), np.empty(size, np.int64)
    weights, read, kept = np.ones(size), 0, 0
    for chunk in table.chunks():
        assert chunk.features is not None
        own = np.array([-1 if value is None else codes[value] for value in chunk.labels])
        keep = (own >= 0) & chosen[read : read + len(chunk)]
        end = kept + int(keep.sum())
        features[kept:end], labels[kept:end] = chunk.features[keep], own[keep]
        if chunk.weights is not None:
            weights[kept:end] = np.where(np.isnan(chunk.weights), 1.0, chunk.weights)[keep]
        read, kept = read + len(chunk), end
    features, labels, names = features[:kept], labels[:kept], vocabulary.labels
    if settings.table.features is None:
        _warn_of_roles_as_features(table, features)
        if settings.table.label_weight is None and not table.classes:
            _warn_of_weights_as_a_feature(table)
    if not settings.decisions.labels and _first_is_positive(names, labels):
        labels, names = 1 - labels, names[::-1]
    _warn_of_leaks(table, features, labels, names)
    examples = Examples(features, labels, names, table.feature_names, table.categories)
    return examples._replace(weights=_checked_weights(weights[:kept], table, settings))


def _checked_weights(weights: Floats, table: Table, settings: Settings) -> Floats | None:
    if not ((weights >= 0) & (weights <= _MOST_WEIGHT)).all() or (
        len(weights) and not weights.any()
    ):
        column = settings.table.label_weight or "label_weight"
        raise JobError(
            f"{table.path}: column {column} must hold weights from 0 to "
            f'{_MOST_WEIGHT:g}, not all 0; if it means something else, set table.label_weight = ""'
        )
    return None if (weights == 1).all() else weights


def _warn_of_roles_as_features(table: Table, features: Array) -> None:
    """They stay features, since tables may mean something else by these names."""
    for role, name in table.displaced_roles.items():
        if role == "baseline" and not _looks_like_actions(table, features, name):
            continue
        log.warning(
            "Column %s is a feature. If it is %s: list it in table.ignore for training only",
            name,
            _AS_A_FEATURE[role],
        )


def _warn_of_weights_as_a_feature(table: Table) -> None:
    for name in table.feature_names or ():
        if loose_name(name) == loose_name("label_weight"):
            message = (
                'Column %s is a feature. To weigh the rows by it, set table.label_weight = "%s"'
            )
            log.warning(message, name, name)


def _warn_of_leaks(table: Table, features: Array, labels: Ints, classes: Sequence[str]) -> None:
    harmless = [place for place, name in enumerate(classes) if sounds_harmless(name)]
    # Among many kinds of attack, it is enough to tell attacks from the rest.
    targets = np.isin(labels, harmless) if len(classes) > 2 and harmless else labels
    if leaks := leaking_columns(features, targets):
        names = [
            table.feature_names[at] if table.feature_names else f"number {at + 1}" for at in leaks
        ]
        log.warning(
            "Each of these features alone gives the label away: %s. If new events will not have "
            "it when they are decided, list it in table.ignore",
            some_names(names),
        )


def _looks_like_actions(table: Table, features: Array, name: str) -> bool:
    if not table.feature_names:
        return False
    place = table.feature_names.index(name)
    values = features[:, place]
    return place in table.categories or bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _vocabulary(table: Table, settings: Settings) -> Vocabulary:
    found = tuple({value.casefold(): value for value in table.label_values}.values())
    if not found:
        raise JobError(
            f"{table.path}: no row has a label in column {settings.table.label} (table.label), "
            "so there is nothing to train on"
        )
    if len(found) == 1:
        raise JobError(
            f"{table.path}: every label is {found[0]!r}, and a classifier needs examples of at "
            "least two classes" + (_ONLY_POSITIVES if settings.table.label_file else "")
        )
    if not settings.decisions.labels and "unknown" in map(str.casefold, found):
        log.warning(
            'The label unknown is a class. If it is none, set table.label_values = {unknown = ""}'
        )
    if len(found) > MAX_NAMES:
        raise JobError(
            f"{table.path}: column {settings.table.label} has {len(found):,} different values, "
            f"and at most {MAX_NAMES:,} can be classes; set table.label to the column of classes"
        )
    return load_vocabulary(settings, None if settings.decisions.labels else found)


def _label_code(value: str, vocabulary: Vocabulary, table: Table) -> int:
    if (code := vocabulary.label_index(value)) is None:
        raise JobError(
            f"{table.path} has the label {value!r:.60}, "
            f"but the setting decisions.labels lists {', '.join(vocabulary.labels)}; list it too, "
            'or in table.label_values say which label it means, or "" for none'
        )
    return code


def _first_is_positive(names: Sequence[str], labels: Ints) -> bool:
    """Of two classes, the job blocks the second, so words cannot stay in alphabetical order."""
    if len(names) != 2 or all(name.removeprefix("-").isdecimal() for name in names):
        return False
    first, second = map(sounds_harmless, names)
    if first != second:
        return second
    swap = bool(2 * labels.sum() > len(labels))
    log.warning(
        "Taking %r, the rarer label, as the one to block; to choose, give --labels ALLOWED,BLOCKED",
        names[0 if swap else 1],
    )
    return swap


def _check_memory(table: Table, rows: int) -> None:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # The value, a byte for LightGBM's bin of it, and room to work.
    if rows > (most := memory // ((table.dtype.itemsize + 2) * table.width)):
        raise JobError(
            f"{table.path}: training holds its rows in memory, where about {most:,} of these "
            f"{rows:,} fit; train on a sample with --max-rows"
        )
