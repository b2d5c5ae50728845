"""What a topic's messages say that their events were."""

from flows.codecs.mapping.paths import comparable
from flows.operations.proposal.draft import Draft, listed, rivalry
from flows.operations.proposal.fields import Fields, name_of, words_of
from flows.settings.vocabulary import Vocabulary

_MOST_VALUES = 12
_LABEL_WORDS = {"label", "verdict", "class", "target", "truth"}
_RESULT_WORDS = {"outcome", "decision", "result", "disposition", "resolution"}
_STATUS_WORDS = {"status", "state", "review"}
_POSITIVE = {"fraud", "fraudulent", "malicious", "malware", "spam", "abuse", "attack", "bad"}
_POSITIVE |= {"phishing", "scam", "positive", "chargeback"}
_NEGATIVE = {"legit", "legitimate", "genuine", "benign", "clean", "ok", "good", "normal", "ham"}
_NEGATIVE |= {"safe", "negative"}
_NEGATIONS = {"not", "no", "non", "false"}
_FILLERS = {"is", "was", "confirmed", "true", "flag"}
_TRUTHS = {"true": True, "yes": True, "y": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "n": False, "0": False}


def propose_verdict(draft: Draft, fields: Fields, vocabulary: Vocabulary) -> None:
    ranked = []
    for path in fields.values:
        said = fields.distinct(path)
        if 0 < len(said) <= max(_MOST_VALUES, len(vocabulary.labels)):
            meanings = {text: _meaning(text, name_of(path), vocabulary) for text in said}
            if rank := _rank(name_of(path), meanings):
                ranked.append((rank, path, meanings))
    if not ranked:
        if len(vocabulary.labels) == 2:
            doubt = "no field gives a label, so each message is taken for a positive"
            draft.propose("value", _written(vocabulary.labels[_label(True, vocabulary)]), doubt)
        else:
            draft.ask("label", f"the field with one of {listed(vocabulary.labels)}")
        return
    (_, path, meanings), *others = sorted(ranked, key=lambda one: -one[0])
    draft.propose("label", path, rivalry(rival for _, rival, _ in others))
    known = {text: index for text, index in meanings.items() if index is not None}
    if values := {
        text: _written(vocabulary.labels[index])
        for text, index in known.items()
        if vocabulary.label_index(text) != index
    }:
        draft.propose("values", values, "going by the words")
    unknown = [text for text in meanings if text not in known]
    if not known:
        draft.ask("values", f"which of {listed(vocabulary.labels)} is meant by {listed(unknown)}")
    elif unknown or not fields.is_most(fields.texts(path)):
        passed = listed(unknown) or "no label"
        where = draft.settings.get("where", {}) | {path: tuple(known)}
        draft.propose("where", where, f"this passes over {passed}, and any value not sampled")


def _rank(name: str, meanings: dict[str, int | None]) -> int:
    """0 for a field that is no label, such as a chargeback's reason."""
    words, meant = {*words_of(name)}, {*meanings.values()} - {None}
    if words & _LABEL_WORDS or (meant and _polarity(name) is not None):
        return 3 + bool(meant)
    # A 0 or a "true" could answer any question.
    says_words = not all(comparable(text) in _TRUTHS or text.isdecimal() for text in meanings)
    if says_words and len(meant) > 1:
        return 2
    if words & _RESULT_WORDS:
        return int(bool(meant) or len(meanings) > 1)
    return int(says_words and bool(meant and words & _STATUS_WORDS))


def _meaning(text: str, name: str, vocabulary: Vocabulary) -> int | None:
    """The index of the label that a field of this name means by this text."""
    if len(vocabulary.labels) != 2:
        return vocabulary.label_index(text)
    truth, asked = _TRUTHS.get(comparable(text)), _polarity(name)
    if truth is not None and asked is not None:
        return _label(truth == asked, vocabulary)
    if (index := vocabulary.label_index(text)) is not None:
        return index
    return None if (said := _polarity(text)) is None else _label(said, vocabulary)


def _label(positive: bool, vocabulary: Vocabulary) -> int:
    """Of two, by what their names say."""
    return positive ^ (vocabulary.roles.harmless or 0)


def _polarity(text: str) -> bool | None:
    """True for `confirmed_fraud`, False for `not fraud`, and None for `suspected fraud`."""
    words = [word for word in words_of(text) if word not in _FILLERS]
    negated = bool(words) and words[0] in _NEGATIONS
    match words[negated:]:
        case [word] if word in _POSITIVE | _NEGATIVE:
            return (word in _POSITIVE) != negated
    return None


def _written(label: str) -> str | int:
    return int(label) if label in ("0", "1") else label
