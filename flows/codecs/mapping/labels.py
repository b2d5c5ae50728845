"""Other people's labels as our own."""

from typing import Any

from flows.codecs.features import Unusable
from flows.codecs.mapping.paths import comparable, predicate
from flows.codecs.mapping.translator import Record, Translation, Translator, encode
from flows.settings.mapping import LabelMapping
from flows.settings.tree import Settings


class LabelTranslator(Translator):
    """Translates one topic's labels."""

    noun = "label"

    def __init__(self, settings: Settings, mapping: LabelMapping) -> None:
        super().__init__(settings, mapping)
        self._label, self._cost, self._source = map(self._field, ("label", "cost", "source"))
        self._value, self._source_name = mapping.value, mapping.source_name
        # Without a source, verdicts would rank as the chargebacks that they are beside.
        is_verdict = len(settings.label_topics) > 1 and mapping.value is None
        self._unnamed = (mapping.topic or settings.topics.labels) if is_verdict else None
        self._values = {comparable(said): meant for said, meant in mapping.values.items()}
        flag = self._beside_id("retract")
        self._retracts = predicate(mapping.retract) if mapping.retract else None
        if mapping.retract is None:
            self._retracts = lambda document: flag(document) is True

    def _translate(
        self, value: bytes, document: Any, ours: dict[str, Any], record: Record | None
    ) -> Translation:
        if isinstance(source := self._source_name or self._source(document) or self._unnamed, str):
            ours["source"] = source
        if self._retracts and self._retracts(document):
            return Translation(encode(ours | {"retract": True}))
        said = self._label(document) if self._value is None else self._value
        ours["label"] = self._values.get(comparable(said), said) if self._values else said
        ours["cost"] = self._cost(document)
        if ours["label"] is None and ours["cost"] is None:
            raise Unusable("malformed", f"{self._lacks('label')}, and labels.value gives none")
        return Translation(encode(ours))


def label_translator(settings: Settings, topic: str) -> LabelTranslator | None:
    mapping = settings.label_topics.get(topic)
    return LabelTranslator(settings, mapping) if mapping else None
