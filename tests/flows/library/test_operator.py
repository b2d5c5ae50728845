import gc
import json
import pickle
import pickletools
import shutil
import signal
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from bytewax import operators as op
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.testing import TestingSink as Sink
from bytewax.testing import TestingSource as Source
from bytewax.testing import cluster_main, run_main

from boltzflow import Engine, InputError
from boltzflow.operators import decide
from flows.library import operators
from flows.library.options import IN_MEMORY, settings_from
from flows.settings.setup import load_setup
from producers.messages.formats import Header, binary_event
from tests.flows.library.released import through_operator
from tests.support import command
from tests.support.engine import event, is_event, label
from tests.support.library import comparable, send
from tests.support.lineups import drifting, messages_of, models_of
from tests.support.own_flow import OPTIONS
from tests.support.traffic import as_payments, messy_stream, tidy_stream

STREAM = messy_stream(500)


def flow_of(events, labels=None, **options):
    flow, found = Dataflow("own"), ([], [], [])
    inputs = op.input("events", flow, Source(events, batch_size=50))
    later = None if labels is None else op.input("labels", flow, Source(labels, batch_size=50))
    out = decide("decide", inputs, later, **options)
    for place, stream in enumerate((out.decisions, out.outcomes, out.dead_letters)):
        op.output(f"out{place}", stream, Sink(found[place]))
    return flow, found


def by_key(messages):
    return sorted(comparable(messages), key=lambda message: message["key"])


def test_one_partition_is_the_library_s_engine_and_leaves_the_process_alone():
    outcomes, options = [], {"seed": 3, "fn_cost": 2, "max_fpr": 0.2}
    expected = send(Engine(on_outcome=outcomes.append, **options), STREAM)
    before = signal.getsignal(signal.SIGTERM), gc.get_freeze_count(), gc.get_threshold()
    flow, found = flow_of(STREAM, partitions=1, **options)
    run_main(flow)
    assert list(map(comparable, found)) == [comparable(expected), comparable(outcomes), []]
    assert signal.getsignal(signal.SIGTERM) is before[0]
    assert (gc.get_freeze_count() <= before[1], gc.get_threshold()) == (True, before[2])


def test_payments_with_chargebacks_are_decided_and_priced_as_by_the_engine():
    options = {"seed": 3, "fn_cost": "0.5 + amount", "baseline_threshold": 0.4}
    options |= {"feedback": "chargeback", "mature_after": "90s", "holdout": 0.2}
    payments, outcomes = as_payments(STREAM), []
    expected = send(Engine(on_outcome=outcomes.append, **options), payments)
    flow, found = flow_of(payments, partitions=1, **options)
    run_main(flow)
    assert list(map(comparable, found)) == [comparable(expected), comparable(outcomes), []]
    assert any(one.holdout for one in expected)
    assert any(one.loss for one in outcomes)
    assert any(one.status == "assumed" for one in outcomes)


def test_labels_on_a_stream_of_their_own_find_their_events_on_any_worker():
    messages = tidy_stream(400, keys=[f"key{number}" for number in range(20)])
    labels = [json.dumps(one).encode() for one in messages if not is_event(one)]
    flow, (decisions, outcomes, letters) = flow_of(list(filter(is_event, messages)), labels)
    cluster_main(flow, [], 0, worker_count_per_proc=3)
    assert sorted(one.id for one in outcomes) == sorted(one.id for one in decisions)
    assert (len(decisions), letters) == (400, [])
    assert len({one.offsets.partition for one in decisions}) > 4


def test_a_killed_flow_resumes_on_more_workers_and_repeats_only_what_it_had_said(tmp_path):
    flow, (decisions, outcomes, _) = flow_of(STREAM, **OPTIONS)
    run_main(flow)
    (tmp_path / "input.jsonl").write_text("".join(json.dumps(one) + "\n" for one in STREAM))
    (tmp_path / "recovery").mkdir()
    init_db_dir(tmp_path / "recovery", 2)

    def run(*arguments):
        log, module = tmp_path / "log", "tests.support.own_flow"
        status = command.start(tmp_path, *arguments, log=log, module=module).wait(120)
        lines = (tmp_path / "output.jsonl").read_text().splitlines()
        (tmp_path / "output.jsonl").unlink()
        return status, list(map(json.loads, lines))

    (killed, first), (ended, second) = run(2, "e400"), run(3)
    assert (killed, ended) == (-signal.SIGKILL, 0), (tmp_path / "log").read_text()
    assert 0 < len(second) < 0.9 * len(decisions + outcomes)
    for stream, expected in (("decisions", decisions), ("outcomes", outcomes)):
        written = [message for name, message in first + second if name == stream]
        # A repeat has the offset, or the sequence number, of its first copy.
        distinct = {
            (one["key"], str(one.get("offsets", one.get("sequence")))): one for one in written
        }
        assert by_key(distinct.values()) == by_key(expected)
        assert all(one in comparable(expected) for one in comparable(written))


def test_a_snapshot_is_plain_and_refuses_another_number_of_partitions(tmp_path, monkeypatch):
    snapshots, take = [], operators._DecideLogic.snapshot
    monkeypatch.setattr(
        operators._DecideLogic,
        "snapshot",
        lambda self: snapshots.append(take(self)) or snapshots[-1],
    )
    init_db_dir(tmp_path, 1)
    recovery = {"epoch_interval": timedelta(0), "recovery_config": RecoveryConfig(tmp_path)}
    messages = [event("a", scores=[0.1, 0.2]), Source.EOF(), label("a", 1)]
    run_main(flow_of(messages, partitions=2)[0], **recovery)
    names = {code.name for code, _, _ in pickletools.genops(pickle.dumps(snapshots[-1]))}
    assert not names & {"GLOBAL", "STACK_GLOBAL"}

    with pytest.raises(InputError, match="for 2 partitions, not 3"):
        run_main(flow_of(messages, partitions=3)[0], **recovery)
    flow, (_, outcomes, _) = flow_of(messages, partitions=2)
    run_main(flow, **recovery)
    assert [(one.id, one.scores) for one in outcomes] == [("a", [0.1, 0.2])]


def test_items_come_in_any_form_and_bad_ones_become_dead_letters(models):
    row = np.array([np.inf, np.nan, 1, 2, 3, 4], np.float32)
    good = [
        {"id": np.int64(1), "features": row, "time": datetime(2026, 1, 1, tzinfo=UTC), "label": 1},
        {"id": 2, "features": {f"f{at}": value for at, value in enumerate(row)}},
        binary_event(Header(3), row.tobytes()),
        {"id": UUID(int=4), "features": [np.inf, pd.NA, Decimal(1), 2, 3, 4]},
        json.dumps({"id": 5, "features": row.tolist()}),
    ]
    bad = [{"id": "short", "features": [1]}, {"id": 4, "features": object()}, None, b"\xff", "text"]
    config = {"decisions": {"fallback": "block"}}
    flow, (decisions, outcomes, letters) = flow_of(
        [*good, *bad, label(1, "spam")], models=models, config=config
    )
    run_main(flow)
    assert len({tuple(one.scores) for one in decisions[:5]}) == 1
    assert [(one.id, one.decided_by) for one in decisions[5:]] == [
        ("short", "fallback"),
        ("4", "fallback"),
    ]
    assert [one.kind for one in letters] == ["wrong_width", *["malformed"] * 4, "unknown_label"]
    assert not outcomes


def test_it_starts_warm(tmp_path):
    messages, options = tidy_stream(300), {"learner": "boltzmann", "seed": 0}
    send(engine := Engine(**options), messages[:500])
    engine.save(tmp_path / "state")
    events = list(filter(is_event, messages[500:]))
    flow, (decisions, _, _) = flow_of(events, warm_start=tmp_path / "state", **options)
    run_main(flow)
    assert comparable(decisions) == comparable(send(engine, events))
    assert comparable(decisions) != comparable(send(Engine(**options), events))


def test_a_restart_with_other_models_keeps_the_earlier_while_their_folder_stays(tmp_path, caplog):
    def resumed(models, snapshot=None):
        setup = load_setup(settings_from(None, {"retrain": True}, IN_MEMORY, models=models))
        return operators._DecideLogic(setup, None, 1, operators._SnapshotModels(), snapshot)

    stream = drifting(2000)
    old, new = (models_of(tmp_path / str(rounds), stream, rounds=rounds) for rounds in (5, 6))
    state, messages = resumed(old), messages_of(stream)
    for start in range(0, 3000, 100):
        through_operator(state, messages[start : start + 100])
    snapshot = pickle.loads(pickle.dumps(state.snapshot()))
    assert (
        len(through_operator(resumed(new, snapshot), messages[3000:3004])[0]["model_weights"]) == 3
    )
    shutil.rmtree(old)
    assert "model_weights" not in through_operator(resumed(new, snapshot), messages[3000:3004])[0]
    assert "goes on without the models that it had" in caplog.text


def test_mapped_events_meet_labels_of_two_streams_by_id_alone():
    config = {"events": {"id": "row.txn", "key": "row.shop", "pass_through": ["order"]}}
    config["labels"] = [{"id": "txn", "value": 1}, {"topic": "verdicts", "label": "said"}]
    events = [{"order": n, "row": {"txn": n, "shop": f"s{n}", "scores": 0.4}} for n in range(9)]
    chargebacks, verdicts = [{"txn": n} for n in range(4)], [{"id": 8, "said": s} for s in (0, "?")]
    flow, found = Dataflow("own"), ([], [])
    first, *labels = (
        op.input(f"in{place}", flow, Source(items))
        for place, items in enumerate((events, chargebacks, verdicts))
    )
    with pytest.raises(InputError, match="2 stream"):
        decide("refused", first, labels[0], config=config)
    out = decide("decide", first, labels, config=config)
    for place, stream in enumerate((out.outcomes, out.dead_letters)):
        op.output(f"out{place}", stream, Sink(found[place]))
    run_main(flow)
    assert sorted((one.key, one.label, one.pass_through["order"]) for one in found[0]) == [
        (f"s{n}", "0" if n == 8 else "1", n) for n in (0, 1, 2, 3, 8)
    ]
    assert [(one.kind, json.loads(one.message)) for one in found[1]] == [
        ("unknown_label", verdicts[1])
    ]
