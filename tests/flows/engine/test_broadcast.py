"""Labels that know only an id, and that every partition gets."""

from hypothesis import given, settings
from hypothesis import strategies as st

from learners.engine.counts import LABEL_FATES, job_counts
from tests.support.engine import Harness, event, is_event, label
from tests.support.traffic import KEYS, messy_stream

BY_ID = {"labels": [{"key": ""}]}


def without_keys(stream):
    return [one if is_event(one) else one | {"key": None} for one in stream]


@settings(max_examples=5)
@given(st.integers(0, 99), st.sets(st.integers(1, 400), max_size=5))
def test_partitions_that_get_all_labels_decide_as_if_each_got_its_own(tmp_path_factory, seed, cuts):
    stream, counts = [*messy_stream(250, seed), label("nobody", 1, 10**6)], []
    for keys in (KEYS[:2], KEYS[2:]):
        own = [one for one in stream if one.get("key") in keys]
        direct = Harness(tmp_path_factory.mktemp("direct")).play(own).result()
        heard = without_keys([one for one in stream if one in own or not is_event(one)])
        engine = Harness(tmp_path_factory.mktemp("relayed"), **BY_ID)
        engine.broadcast = True
        relayed = engine.play(heard[:200]).restart().play(heard[200:], {c % 100 for c in cuts})
        for found, wanted in zip(relayed.decisions, direct.decisions, strict=True):
            assert found["action"] == wanted["action"]
        fields = "id", "key", "label", "revision", "cost"
        assert [[one[at] for at in fields] for one in relayed.outcomes] == [
            [one[at] for at in fields] for one in direct.outcomes
        ]
        counts.append(relayed.result().counts)
    whole = job_counts(counts)
    assert whole["labels_unmatched"] == 1
    assert sum(whole[fate] for fate in LABEL_FATES) == sum(not is_event(one) for one in stream)


def test_waiting_decisions_follow_a_change_to_ids_alone_and_back(tmp_path):
    engine = Harness(tmp_path).play([event(name, key="shop") for name in "abc"])
    engine.restart(**BY_ID).play([label("a", 1, 1)]).restart().play([label("b", 1, 2)])
    engine.restart(labels=[]).play([label("c", 1, 3), label("c", 0, 4, key="shop")])
    assert [(one["id"], one["key"], one["label"]) for one in engine.result().outcomes] == [
        ("a", "shop", "1"),
        ("b", "shop", "1"),
        ("c", "shop", "0"),
    ]
