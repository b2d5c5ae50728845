"""Costs such as "2 + 0.9 * amount", which are parsed and never evaluated."""

import re

from flows.errors import JobError

Formula = float | str
_MAX_LENGTH, _MAX_NUMBER = 1000, 1e100
CONSTANT = ""
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_FIELD = r"(?!(?:nan|inf|infinity)\b)[^\W\d][\w.]*+(?: [^\W\d][\w.]*+)*+"
_TERM = re.compile(
    rf"\s*(?P<sign>\+\s*-|[-+])?\s*(?:(?P<before>{_NUMBER})\s*\*\s*)?"
    rf"(?:(?P<field>{_FIELD})(?:\s*\*\s*(?P<after>{_NUMBER}))?|(?P<number>{_NUMBER}))\s*",
    re.IGNORECASE,
)


def terms_of(formula: Formula, setting: str) -> dict[str, float]:
    """Each field's factor, and the constant under CONSTANT."""
    if not isinstance(formula, str):
        return {CONSTANT: formula}
    terms, at = {CONSTANT: 0.0}, 0
    while at < len(formula) or not at:
        term = _TERM.match(formula, at) if len(formula) <= _MAX_LENGTH else None
        if not term or (at and not term["sign"]):
            raise JobError(
                f"setting {setting}: {formula!r:.60} is not a cost; write a number, FIELD or "
                'A + B * FIELD, with a point for decimals, such as "2 + 0.9 * amount"'
            )
        factor = -1.0 if "-" in (term["sign"] or "") else 1.0
        for number in filter(None, term.group("before", "after", "number")):
            factor *= float(number)
        field = term["field"] or CONSTANT
        terms[field], at = terms.get(field, 0.0) + factor, term.end()
    if not all(abs(factor) <= _MAX_NUMBER for factor in terms.values()):
        raise JobError(f"setting {setting}: {formula!r:.60} has a number beyond 1e100")
    return terms


def simplified(formula: Formula, setting: str) -> Formula:
    """A number that came as text, as flags and variables do, is that number."""
    terms = terms_of(formula, setting)
    if setting != "costs.matrix" and min(terms.values()) < 0:
        raise JobError(f"setting {setting} cannot be negative; give rewards in costs.matrix")
    return formula if len(terms) > 1 else terms[CONSTANT]
