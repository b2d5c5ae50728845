"""A matrix of formulas as a cost model, and back."""

from collections.abc import Sequence

import numpy as np

from flows.errors import JobError
from flows.settings.formula_syntax import CONSTANT, Formula, terms_of
from learners.costs import CostModel, RoleIndices
from producers.messages.formats import comparable_name

MAX_FIELDS = 8
MAX_CELLS = 1024
"""Of a matrix with fields. Each waiting decision keeps a copy."""


def cost_model(
    cells: Sequence[Sequence[Formula]], also: str | None = None, roles: RoleIndices | None = None
) -> CostModel:
    """`also` is a further field that events must have, although no cost depends on it."""
    shape = len(cells), len(cells[0])
    if also is None and not any(isinstance(cell, str) for row in cells for cell in row):
        return CostModel(cells, roles=roles)
    if shape[0] * shape[1] > MAX_CELLS:
        raise JobError(
            f"setting costs.matrix: with a field it can have {MAX_CELLS:,} cells at most"
        )
    spellings, slopes = {CONSTANT: CONSTANT}, {CONSTANT: np.zeros(shape)}
    terms = [
        (cell, terms_of(cells[cell[0]][cell[1]], "costs.matrix")) for cell in np.ndindex(shape)
    ]
    for cell, factors in [*terms, ((0, 0), {also or CONSTANT: 0.0})]:
        for name, factor in factors.items():
            field = spellings.setdefault(comparable_name(name), name)
            slopes.setdefault(field, np.zeros(shape))[cell] += factor
    fixed = slopes.pop(CONSTANT)
    if len(slopes) > MAX_FIELDS:
        raise JobError(f"settings [costs] name {len(slopes)} fields, but the limit is {MAX_FIELDS}")
    return CostModel(fixed, slopes, roles)


def formulas_of(costs: CostModel) -> list[list[Formula]]:
    """The matrix as the settings take it."""
    labels, actions = costs.matrix.shape
    if not costs.fields:
        return costs.matrix.tolist()  # type: ignore[no-any-return]
    return [
        [_formula(costs, label, action) for action in range(actions)] for label in range(labels)
    ]


def _formula(costs: CostModel, *cell: int) -> Formula:
    def number(value: float) -> str:
        return repr(float(value)).removesuffix(".0")

    terms = [
        field if slope[cell] == 1 else f"{number(slope[cell])} * {field}"
        for field, slope in costs.slopes.items()
        if slope[cell]
    ]
    if not terms:
        return float(costs.fixed[cell])
    constant = [number(costs.fixed[cell])] if costs.fixed[cell] else []
    return " + ".join(constant + terms).replace("+ -", "- ")
