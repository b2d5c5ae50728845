"""What `Engine.explain` reads of a live engine."""

from flows.reasons import KeyHistory, without_conditions
from flows.settings.setup import Setup
from learners.engine.engine import Engine
from learners.reasons.evidence import Evidence, labelled_entries, read_evidence
from learners.reasons.shifts import key_state, learns_from_all, new_key_state
from learners.sharing.learner import SharedAdaptive


def key_history(setup: Setup, engine: Engine, key: str) -> KeyHistory | str:
    """Copies, so that the search for reasons needs no lock. A text says why there are none."""
    if note := without_conditions(setup):
        return note
    learner, slot = engine.policy.learner, engine.keys.find(key)
    if slot is None or slot >= learner.state.slots:
        if isinstance(learner, SharedAdaptive) and learner.model.labels:
            return KeyHistory(new_key_state(learner), _evidence(engine, None))
        dropped = ", or has dropped it" * bool(engine.counters.by_name()["keys_dropped"])
        return f"adds nothing: it has decided no event of the key {key}{dropped}"
    evidence = _evidence(engine, None if learns_from_all(learner, slot) else slot)
    return KeyHistory(key_state(learner, slot), evidence)


def _evidence(engine: Engine, slot: int | None) -> Evidence:
    """Of this key, or of all."""
    entries = labelled_entries(*engine.ledger.live_entries(), engine.config)
    log, since = engine.records_of(slot or 0)
    return read_evidence(entries, log, engine.config, slot, 0 if slot is None else since)
