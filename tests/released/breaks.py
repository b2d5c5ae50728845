"""Which differences between two interfaces would break a user of the older one."""

import math

_KEPT = {
    "takes": lambda old, new: set(old) <= set(new or ()),
    "gives": lambda old, new: set(old) >= set(new or ["nothing"]),
    "required": lambda old, new: old or not new,
    "repeats": lambda old, new: new or not old,
}
"""By fact, whether its new value keeps the promise of the old. Any other must stay as it is."""
_UNBOUNDED = {"lowest": -math.inf, "highest": math.inf}
_ABSENT = "absent"


def breaks(released, present):
    for name, old in released.items():
        if (new := present.get(name)) is None:
            yield f"{name}: gone"
            continue
        for fact in old.keys() - _UNBOUNDED.keys():
            if fact in _KEPT:
                kept = _KEPT[fact](old[fact], new.get(fact))
            else:
                kept = old[fact] == new.get(fact, _ABSENT)
            if not kept:
                yield f"{name}: {fact} was {old[fact]}, and is {new.get(fact, _ABSENT)}"
        before, after = _UNBOUNDED | old, _UNBOUNDED | new
        if after["lowest"] > before["lowest"] or after["highest"] < before["highest"]:
            yield f"{name}: its range is narrower"
    for name in present.keys() - released.keys():
        if present[name].get("required") and name.rpartition(" ")[0] in released:
            yield f"{name}: new and required"
