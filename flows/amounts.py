"""The amounts that costs depend on: where an event has them, and which it cannot be decided on."""

import numpy as np

from flows.settings.setup import Setup
from learners.arrays import Floats, Reals
from learners.costs import CostModel
from learners.engine.inputs import Events, Scores
from learners.engine.scoring import NO_SCORE, are_numbers
from learners.features import FeatureSet
from producers.messages.formats import comparable_name


def feature_columns(costs: CostModel, features: FeatureSet | None) -> list[int | None]:
    """For each field, the models' numeric feature of that name."""
    if not features or not costs.fields:
        return [None] * len(costs.fields)
    names = enumerate(features.names or ())
    columns = {comparable_name(name): at for at, name in names if at not in features.categories}
    return [columns.get(comparable_name(field)) for field in costs.fields]


def other_fields(costs: CostModel, features: FeatureSet | None) -> list[str]:
    """The fields that are no features, and so need a column of their own in a table."""
    columns = zip(costs.fields, feature_columns(costs, features), strict=True)
    return [field for field, column in columns if column is None]


def table_amounts(
    costs: CostModel, features: FeatureSet | None, rows: Reals, others: Floats | None
) -> Floats | None:
    """[event, field]. `others` has the columns of `other_fields`."""
    if not (columns := feature_columns(costs, features)):
        return None
    given = iter(() if others is None else others.T)
    parts = [next(given) if at is None else as_written(rows[:, at]) for at in columns]
    return np.column_stack(parts)


def as_written(features: Reals) -> Floats:
    """12.34 again, where float32 has made it 12.340000152.

    It goes by the value, since a batch or a table may widen float32 to float64.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        amounts = features.astype(np.float64)
        rounded = (amounts.astype(np.float32) == amounts) & (amounts.round(2) != amounts)
    amounts[rounded] = shortest_decimals(amounts[rounded])
    return amounts


def shortest_decimals(features: Reals) -> Floats:
    """The shortest that give the same float32."""
    return features.astype(np.float32).astype(str).astype(np.float64)


def refusals(setup: Setup, events: Events, scores: Scores) -> dict[int, tuple[str, str]]:
    """By row, the kind and the cause for each event that was read but cannot be decided."""
    if not events.ids:
        return {}
    found = _bad_amounts(setup, events)
    if 0 in np.isfinite(scores.classes).tobytes():
        unscored = np.flatnonzero(~are_numbers(scores)).tolist()
        found |= dict.fromkeys(unscored, ("no_score", NO_SCORE))
    return found


def _bad_amounts(setup: Setup, events: Events) -> dict[int, tuple[str, str]]:
    if events.amounts is None:
        return {}
    found, most = {}, setup.engine.max_amount
    for row, place in np.argwhere(~((events.amounts >= 0) & (events.amounts <= most))).tolist():
        amount = events.amounts[row, place]
        problem = "is missing or not a number" if np.isnan(amount) else "is negative"
        if amount > most:
            problem = f"is above costs.max_amount ({most:g})"
        field = setup.problem.costs.fields[place]
        found[row] = "bad_amount", f"the costs need its {field}, which {problem}"
    return found
