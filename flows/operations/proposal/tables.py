"""The proposed `[events]` and `[labels]`, from documents alone."""

from collections.abc import Iterable, Mapping
from operator import eq

from flows.codecs.mapping.paths import steps_of
from flows.operations.proposal.draft import Draft, listed
from flows.operations.proposal.envelopes import unwrapped
from flows.operations.proposal.features import (
    propose_elsewhere,
    propose_features,
    propose_scores,
    scored_kinds,
)
from flows.operations.proposal.fields import KAFKA_KEY, MOST, Fields, name_of, path_of
from flows.operations.proposal.ids import propose_event_id, propose_label_id
from flows.operations.proposal.times import propose_time
from flows.operations.proposal.verdicts import propose_verdict
from flows.settings.vocabulary import Vocabulary
from learners.features import FeatureSet
from producers.messages.formats import comparable_name

KeysById = Mapping[str, str]
"""Of the sampled events. A key is empty where they have none."""


def propose_events(
    draft: Draft,
    fields: Fields,
    labels: Iterable[Fields],
    features: FeatureSet | None,
    vocabulary: Vocabulary,
) -> KeysById:
    fields = unwrapped(draft, fields, updates=False)
    if kinds := scored_kinds(fields, features):
        where = draft.settings.get("where", {}) | kinds
        draft.propose("where", where, "only these kinds of sampled messages have features")
        fields = fields.where(kinds)
    own = propose_event_id(
        draft, fields, [unwrapped(Draft(""), one, updates=True) for one in labels]
    )
    key = _propose_event_key(draft, fields, own)
    propose_time(draft, fields, latest=False)
    if features:
        propose_features(draft, fields, features)
    else:
        propose_scores(draft, fields)
    taken = {*map(comparable_name, (features and features.names) or ())}
    amounts = [name for name in vocabulary.costs.fields if comparable_name(name) not in taken]
    elsewhere = [name for name in amounts if _beside(own, name) not in fields.values]
    if lacking := propose_elsewhere(draft, fields, elsewhere):
        draft.ask("fields", f"the paths of {listed(lacking)}, which the costs need")
    _note_own_names(draft, fields, own, ("scores", "baseline", "context"))
    return dict(zip(fields.texts(own), fields.texts(key), strict=True)) if own else {}


def propose_labels(draft: Draft, fields: Fields, events: KeysById, vocabulary: Vocabulary) -> None:
    fields = unwrapped(draft, fields, updates=True)
    own = propose_label_id(draft, fields, events)
    draft.propose("key", _label_key(fields, own, events))
    propose_time(draft, fields, latest=True)
    propose_verdict(draft, fields, vocabulary)
    _note_own_names(draft, fields, own, ("cost", "source"))


def _propose_event_key(draft: Draft, fields: Fields, own: str | None) -> str:
    keys = fields.texts(KAFKA_KEY)
    keyed = fields.is_most(keys)
    equal = [
        path
        for path in fields.usual(str, int)
        if keyed and fields.is_most(map(eq, fields.texts(path), keys))
    ]
    if not keyed or own in (KAFKA_KEY, *equal):
        cause = "the Kafka key is the id" if keyed else "the messages have no Kafka key"
        draft.propose("key", "", f"{cause}, so all events get one key")
    elif equal:
        draft.propose("key", equal[0])
    else:
        draft.propose("key", KAFKA_KEY, "no field equals the Kafka key, so this is that key itself")
    return str(draft.settings["key"])


def _label_key(fields: Fields, own: str | None, events: KeysById) -> str:
    """Only what sampled pairs bear out: without a key labels still meet their events."""
    pairs = [(row, events.get(name)) for row, name in enumerate(fields.texts(own or ""))]
    pairs = [(row, key) for row, key in pairs if key]
    for path in (*fields.usual(str, int), KAFKA_KEY) if pairs else ():
        texts = fields.texts(path)
        if fields.is_most(texts) and sum(texts[row] == key for row, key in pairs) >= MOST * len(
            pairs
        ):
            return path
    return ""


def _note_own_names(draft: Draft, fields: Fields, own: str | None, names: Iterable[str]) -> None:
    """The job would read these beside the id, whatever they mean to their owners."""
    for path in (_beside(own, name) for name in names if name not in draft.settings):
        if path in fields.values or path in fields.objects:
            doubt = f"write {listed([path])} if that is what boltzflow means by {name_of(path)}"
            draft.propose(name_of(path), "", doubt)


def _beside(own: str | None, name: str) -> str:
    return path_of([*steps_of(own or "")[:-1], name])
