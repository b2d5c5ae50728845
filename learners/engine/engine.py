"""The engine behind the job, the backtest and the library."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Ints
from learners.batch import NO_LABEL
from learners.engine.baseline import baseline_actions, others_actions
from learners.engine.clock import StreamClock
from learners.engine.config import EngineConfig, Secrets
from learners.engine.consistency import check_snapshot
from learners.engine.counters import Counters
from learners.engine.decision_log import DecisionLog
from learners.engine.hashing import (
    Names,
    Words,
    attached,
    draws,
    fingerprints,
    hash_key,
    name_of,
    names_of,
)
from learners.engine.inputs import Label, Labels, ScoredBatch
from learners.engine.kept_features import keep_labels, open_features
from learners.engine.keys import NEVER, Admitted, SavedKeyTable
from learners.engine.ledger import Ledger, Matched
from learners.engine.matching import ALLOWED, STOPPED, UNREPORTED, Rules
from learners.engine.policies import Policies
from learners.engine.policy import SavedPolicy
from learners.engine.pricing import label_prices
from learners.engine.record_limits import RecordLimits
from learners.engine.results import Decisions, Outcomes, joined
from learners.engine.sampling import sampling_chances
from learners.engine.snapshot import LOGS, EngineSnapshot
from learners.engine.updates import PolicyBatch, decide_and_update
from learners.errors import LearnerError
from learners.guards.stack import shared_state
from learners.problem import mean_scores
from learners.retraining.examples import ExampleReader
from learners.retraining.store import LOGS as FEATURE_LOGS
from learners.retraining.store import FeatureStore
from learners.sharing.exchange import Exchange, Link
from learners.sharing.learner import SharedAdaptive
from learners.state.store import MANIFEST, StateStore

logger = logging.getLogger(__name__)


class _LabelNames(NamedTuple):
    """The keys and ids that a batch's labels give, and the names by which they are matched."""

    keys: list[str]
    ids: list[str]
    names: Names


class Engine:
    """Takes one partition's events and labels in order, and gives decisions and outcomes.

    How a stream is cut into batches changes nothing.
    """

    def __init__(
        self,
        config: EngineConfig,
        store: StateStore,
        secrets: Secrets,
        saved: EngineSnapshot | None = None,
    ) -> None:
        saved, problem = saved or EngineSnapshot(), config.problem
        check_snapshot(store, saved, problem.labels, problem.actions)
        self.config, self.store = config, store
        self.seed = hash_key(f"draws {secrets.seed if config.seed is None else config.seed}")
        self.salt = hash_key(f"fingerprints {secrets.salt}")
        self.logs = logs = {name: saved.open_log(store, name) for name in LOGS}
        self.clock = StreamClock(saved.clock, config.max_clock_jump)
        self.keys = saved.open_keys(logs["learners"])
        self._min_key_idle = config.min_key_idle if config.rules >= 2 else NEVER
        self.counters = Counters(problem.costs, saved)
        self._shared = shared_state(problem, config.guards)
        try:
            self._shared.restore(0, saved.shared_capacity)
        except LearnerError as error:
            raise store.damage(MANIFEST, str(error)) from None
        self.decision_log = records = DecisionLog(logs["records"], logs["names"], saved.schemas)
        self.policies = Policies(config, logs["learners"], saved.policies, self._shared, records)
        self.policy = self.policies.current
        self.features: FeatureStore | None = None
        if config.retention.features or saved.features:
            logs |= {name: saved.open_log(store, name) for name in FEATURE_LOGS}
            self.features = open_features(logs, saved.features, config)
        self.rules = Rules(config.ledger, not config.freeze, self.counters.matrix_in_force)
        self.ledger = Ledger(logs["journal"], logs["early"], saved.ledger)
        self.ledger.check(problem.labels, len(saved.cost_matrices), self.decision_log.are_records)
        anew = self.counters.earlier_roles.allow != problem.costs.allow
        if config.ledger.assumes_only_allowed or anew:
            self.ledger.complete_silence(self.decision_log.actions_at, problem.costs.allow, anew)
        if saved.ledger and saved.matches_by_id != config.matches_by_id:
            self._rename_entries()
        self.exchange: Exchange | None = None
        self._saved_exchange = saved.exchange
        self.policies.log_changes(store.owner)

    def process(self, batch: ScoredBatch) -> tuple[Decisions, list[Outcomes]]:
        """The outcomes come in groups, each of one policy version's decisions."""
        if self.config.rules < 1:
            labels = batch.labels._replace(losses=None, ranks=None)
            batch = batch._replace(events=batch.events._replace(baselines=None), labels=labels)
        clock = self.clock.advance(batch)
        parts = [self._process(part, readings) for part, readings in self._cut(batch, clock)]
        decisions = joined([made for made, _ in parts])
        if self.exchange and len(clock):
            self.exchange.note_time(int(batch.step_times.max()))
            decisions = decisions._replace(control=self.exchange.seen)
        return decisions, [group for _, groups in parts for group in groups]

    def admit_one(self, key: str, now: int) -> tuple[int, Ints | None]:
        """For the short path: an event's slot, and any slot to `free` once it is decided."""
        if (slot := self.keys.admit_known(key, now)) is not None:
            return slot, None
        slots, _, dropped = self._admit([key], np.array([now]))
        return slots.item(), np.fromiter(dropped, np.int64) if dropped else None

    def free(self, slots: Ints) -> None:
        """Only after the batch, since the steps before a key was dropped still use its slot."""
        self.counters.add("keys_dropped", len(slots))
        self.policies.reset(slots)
        self.keys.free(slots, self.decision_log.next_record[0])

    def settle(self, matches: Array, label: Label | None) -> list[Outcomes]:
        """For the short path: matches of one message, whose decisions are all in the log."""
        matches, none = matches.copy(), np.zeros(0, np.int64)
        matches["row"] = -1
        matched, admitted = Matched(~np.arange(len(matches)), matches, none), Admitted(none, 0, {})
        keys, ids = ([label.key], [label.id]) if label else ([], [])
        named, outcomes = _LabelNames(keys, ids, self._matched_names(keys, ids)), []
        for policy_id, numbers in self.decision_log.by_policy(matched.positions):
            if len(numbers):
                known = self.keys.slots, matches["clock"]
                part = self._recall(policy_id, matched, numbers, admitted, *known)
                self._update(policy_id, part)
                outcomes.append(self._outcomes(part, named, self.counters.outcomes + numbers))
        self.counters.outcomes += len(matches)
        return outcomes

    def swap(self, config: EngineConfig) -> None:
        """To other models under the same settings. Link it again, if it has peers."""
        if self.exchange:
            self.exchange.close()
        self.config, self.exchange = config, None
        self.policies.change(config, self.policy.id)
        self.policy = self.policies.current
        if self.features:
            self.features.keep(config.retention.features)

    def link(self, link: Link, lineage: str) -> Exchange | None:
        """Share with the other partitions from now on, if there is anything to share.

        `lineage` names all that they must have in common for that.
        """
        learner = self.policy.learner
        if isinstance(learner, SharedAdaptive) and link.partitions > 1 and not self.config.freeze:
            try:
                self.exchange = Exchange(learner, link, lineage, self._saved_exchange)
            except LearnerError as error:
                raise self.store.damage(MANIFEST, str(error)) from None
        self._saved_exchange = None
        return self.exchange

    def reset_key(self, slot: int) -> bool:
        """Returns whether that took back all that the key has taught, also to other keys."""
        sharing = self._sharing_learners()
        alone = [one for one in sharing if slot < one.state.slots and one.is_alone(slot)]
        if self.exchange and self.exchange.others_have_taught:
            alone = [one for one in alone if one is not self.policy.learner]
        self._reset([slot], alone)
        if self.features:
            name = next(name_of(key, "") for key, own in self.keys.items() if own == slot)
            self.features.reset(name, self.decision_log.next_record[0], self.clock.now)
        return self.policy.learner in alone or self.policy.learner not in sharing

    def reset_all(self) -> None:
        self._reset([*range(self.keys.slots)], self._sharing_learners())
        if self.features:
            self.features.reset_all()

    def records_of(self, slot: int) -> tuple[DecisionLog, int]:
        """For reading: the log, and the position from which the slot's records count."""
        return self.decision_log, self.keys.first_record(slot)

    def label_prints(self, labels: Labels) -> Words:
        """The fingerprints by which the ledger knows them."""
        return fingerprints(self._matched_names(labels.keys, labels.ids), self.salt)

    def examples(self, most_labels: int = 2**40) -> ExampleReader:
        """Valid until the next batch. It must be keeping features."""
        assert self.features
        self._release_expired()
        return ExampleReader(self.logs, self.features.save(), self.clock.now, most_labels)

    def snapshot(self) -> EngineSnapshot:
        """Appends what changed to the logs. Making them durable is the caller's part."""
        self._release_expired()
        features = self.features.save() if self.features else None
        self.keys.forget_resets(self.logs["records"].start)
        policies, key_table = self._save_learners()
        ledger, counters = self.ledger.save(), self.counters
        saved = EngineSnapshot(
            logs={name: (log.start, log.end) for name, log in self.logs.items()},
            clock=self.clock.save(),
            key_table=key_table,
            ledger=ledger,
            schemas=list(self.decision_log.schemas),
            policies=policies,
            cost_matrices=[matrix for matrix, _ in counters.pricings],
            cost_roles=[roles for _, roles in counters.pricings],
            counts=counters.by_name(),
            actions=counters.actions.tolist(),
            outcomes=counters.outcomes,
            cost=counters.cost,
            baseline_cost=counters.baseline_cost,
            totals=dict(counters.totals),
            checksums={name: log.save() for name, log in self.logs.items()},
            cost_matrix=counters.matrix_in_force,
            shared_capacity=self._shared.export(0),
            rules=self.config.rules,
            sharing=self.config.problem.shared,
            exchange=self.exchange.save() if self.exchange else None,
            standings=self.policy.standings(),
            features=features,
            matches_by_id=self.config.matches_by_id,
        )
        # Most files are idle until the next snapshot, and many partitions add up.
        self.store.close()
        return saved

    def release(self, durable: EngineSnapshot) -> None:
        """Delete what only the snapshots before this one need."""
        for name, (start, _) in durable.logs.items():
            self.logs[name].delete_before(start)

    def release_records(self) -> None:
        """Where no snapshot will be read from this store: delete what no label can ask for."""
        self._release_expired()
        if self.features:
            self.features.save()
        for name in self.logs.keys() & {"records", "names", *FEATURE_LOGS}:
            self.logs[name].delete_before(self.logs[name].start)

    def close(self) -> None:
        self.store.close()

    def _rename_entries(self) -> None:
        def prints_at(positions: Ints) -> Words:
            keys, ids, _ = map(list, zip(*self.decision_log.identities_at(positions), strict=True))
            return fingerprints(self._matched_names(keys, ids), self.salt)

        self.ledger.rename(prints_at)
        logger.info(
            "%s: labels now find their events by %s. %s that came before their events are lost.",
            self.store.owner,
            "id alone" if self.config.matches_by_id else "key and id",
            f"{self.counters.by_name()['labels_early_waiting']:,}",
        )

    def _matched_names(self, keys: list[str], ids: list[str]) -> Names:
        return names_of([""] * len(ids) if self.config.matches_by_id else keys, ids)

    def _release_expired(self) -> None:
        self.decision_log.release_before(self.ledger.oldest_position())
        if self.features:
            first = self.decision_log.first_value(self.logs["records"].start, "features_position")
            self.features.release(first, self.clock.now)

    def _sharing_learners(self) -> list[SharedAdaptive]:
        learners = (policy.learner for policy in self.policies.by_id.values())
        return [one for one in learners if isinstance(one, SharedAdaptive)]

    def _reset(self, slots: list[int], shared: list[SharedAdaptive]) -> None:
        self.keys.note_reset(np.array(slots, np.int64), self.decision_log.next_record[0])
        self.policies.reset(np.array(slots, np.int64))
        for learner in shared:
            learner.forget_shared()
        if self.exchange and self.policy.learner in shared:
            self.exchange.forget()

    def _save_learners(self) -> tuple[list[SavedPolicy], SavedKeyTable | None]:
        log, stored = self.logs["learners"], self.policies.stored
        live = self.keys.live_bytes + sum(part.live_bytes for part in stored)
        policies, keys = self.policies.save(live), self.keys.save(live)
        needed = [part.oldest for part in stored]
        needed += [keys.names.oldest, keys.columns.oldest] if keys else []
        log.start = min((at for at in needed if at is not None), default=log.end)
        return policies, keys

    def _cut(self, batch: ScoredBatch, clock: Ints) -> Iterator[tuple[ScoredBatch, Ints]]:
        """Where silence depends on the decision, no label may be assumed in its event's part."""
        limits, start = self.config.ledger, 0
        selective = limits.assumes_only_allowed or batch.events.unreported is not None
        if selective and limits.assumed_label != NO_LABEL:
            while len(clock) and clock[-1] - clock[start] > limits.assume_after:
                end = int(clock.searchsorted(clock[start] + limits.assume_after, "right"))
                yield batch.between(start, end), clock[start:end]
                start = end
        yield batch.between(start, len(clock)) if start else batch, clock[start:]

    def _process(self, batch: ScoredBatch, clock: Ints) -> tuple[Decisions, list[Outcomes]]:
        labels, priced_by, ignored = label_prices(self.config, batch.labels)
        self.counters.add("labels_loss_ignored", ignored)
        batch, events = batch._replace(labels=labels), batch.events
        names = names_of(events.keys, events.ids)
        by_id = self.config.matches_by_id
        event_names = self._matched_names(events.keys, events.ids) if by_id else names
        named = _LabelNames(labels.keys, labels.ids, self._matched_names(labels.keys, labels.ids))
        matched = self.ledger.match(
            batch,
            clock,
            (fingerprints(event_names, self.salt), fingerprints(named.names, self.salt)),
            priced_by,
            self.decision_log.next_record,
            self.rules,
            self.counters.counts,
        )
        outcomes, now = [], clock[batch.steps >= 0]
        # Slots that this batch adds cannot be those of earlier decisions.
        known_slots = self.keys.slots
        admitted = self._admit(events.keys, now)
        for policy_id, numbers in self.decision_log.by_policy(matched.positions):
            part = self._recall(policy_id, matched, numbers, admitted, known_slots, clock)
            if policy_id == self.policy.id:
                if part.events:
                    self._add_events(part, batch, names, now)
                decisions = self._decisions(part, self._update(policy_id, part))
                if self.features and (features := batch.scores.features) is not None:
                    wanted = batch.scores.has_leaves & (decisions.table["weight"] > 0)
                    wanted &= np.isin(np.arange(len(now)), matched.opened)
                    lost = self.features.add_events(features, wanted, now, part.table)
                    self.counters.add("events_features_not_kept", lost)
                if events.attachments:
                    names = attached(events.keys, events.ids, events.attachments)
                self.decision_log.append(part.table, names, matched.opened)
                allowed = decisions.table["action"] == self.config.problem.costs.allow
                silence = np.where(allowed, ALLOWED, STOPPED)
                if events.unreported is not None:
                    silence[events.unreported] = UNREPORTED
                self.ledger.note_silence(silence[matched.opened])
            else:
                self._update(policy_id, part)
            if len(numbers):
                sequence = self.counters.outcomes + numbers
                outcomes.append(self._outcomes(part, named, sequence))
                if self.features:
                    counted = part.learnable | part.orphaned
                    keep_labels(self.features, outcomes[-1], counted, matched.positions[numbers])
        self.counters.outcomes += len(matched.matches)
        if admitted.dropped:
            self.free(np.fromiter(admitted.dropped, np.int64))
        return decisions, outcomes

    def _admit(self, keys: list[str], now: Ints) -> Admitted:
        admitted = self.keys.admit(keys, now, self.config.max_keys, self._min_key_idle)
        self.counters.add("events_over_key_limit", admitted.pooled)
        return admitted

    def _recall(
        self,
        policy_id: str,
        matched: Matched,
        numbers: Ints,
        admitted: Admitted,
        known_slots: int,
        clock: Ints,
    ) -> PolicyBatch:
        """One policy version's part of a batch: blank rows for the events if it is in force, then
        the earlier decisions that the matches with these `numbers` refer to."""
        policy = self.policies.by_id.get(policy_id)
        events = len(admitted.slots) if policy is self.policy else 0
        matches, positions = matched.matches[numbers], matched.positions[numbers]
        rows = matches["row"].copy()
        earlier = rows < 0
        recalled, places = np.unique(positions[earlier], return_inverse=True)
        rows[earlier] = events + places
        table = policy.blank_table(events + len(recalled)) if policy else {}
        published = self.decision_log.recall_into(table, events, recalled)
        if events:
            table["slot"][:events] = admitted.slots
        learned_at = np.zeros(events + len(recalled))
        learned_at[rows] = self.ledger.field("mark", matches["entry"])

        learnable, orphaned = np.ones(len(rows), bool), np.zeros(len(rows), bool)
        if len(recalled):
            limits = policy.limits if policy else RecordLimits(table, self.config.problem.actions)
            outside, has_nan = limits.check(table, events, known_slots, int(clock[0]))
            if outside:
                raise self.decision_log.out_of_range(int(recalled[outside[0]]), outside[1])
            if has_nan is not None:
                learnable[earlier] = ~has_nan[places]
            was_reset, orphaned = self.keys.disowned(table["slot"][rows], positions)
            learnable &= ~was_reset
            if "costs" in table:
                table["costs"][~table["has_costs"]] = self.counters.matrix
        if admitted.dropped and len(rows):
            orphaned |= admitted.dropped_before(table["slot"][rows], matched.events_before[numbers])
        learnable, orphaned = learnable & ~orphaned, learnable & orphaned
        steps = matched.steps_of(numbers, with_events=policy is self.policy)
        audits = np.empty(events)
        return PolicyBatch(
            table, learned_at, events, steps, matches, rows, learnable, orphaned, audits, published
        )

    def _add_events(self, part: PolicyBatch, batch: ScoredBatch, names: Names, now: Ints) -> None:
        """Fill the table's first rows."""
        events, scores = batch.events, batch.scores
        uniform, belief = draws(names, self.seed), mean_scores(scores.classes)
        part.audit_draws[:] = uniform[:, 1]
        config, costs = self.config, self.config.problem.costs.matrices(events.amounts)
        if events.baselines is not None:
            self.counters.add_baselines(events.baselines)
        chances = sampling_chances(config.sampling, events.amounts)
        columns: dict[str, object] = {
            "time": now,
            "event_time": events.times,
            "context": events.contexts,
            "scores": scores.classes,
            "belief": belief,
            "risk": config.problem.costs.risk(belief),
            "baseline": baseline_actions(config, events.baselines, belief, costs),
            "label_chance": chances if config.problem.is_sampled else 1.0,
            "draw": uniform[:, 0],
            "weight": 1.0,
            "shadow": config.guards.shadow,
        }
        if config.problem.costs.fields:
            columns |= {"costs": costs, "has_costs": True}
        if self.policy.uses_leaves:
            columns |= {"leaves": scores.leaves, "has_leaves": scores.has_leaves}
        if scores.others:
            columns |= scores.others | others_actions(
                config, events.baselines, scores.others, costs
            )
        for name, column in columns.items():
            part.table[name][: part.events] = column

    def _update(self, policy_id: str, part: PolicyBatch) -> Ints:
        """Returns, by event, the guard that changed the action, or -1."""
        guard, learned = np.empty(0, np.int64), 0
        if policy := self.policies.by_id.get(policy_id):
            policy.touch(set(part.table["slot"].tolist()))
            guard, learned = decide_and_update(self.config, policy, part)
            if len(part.matches) and policy.spec.lineup.challenger:
                part.table["unchallenged"] = policy.unchallenged_actions(part.table)
            self.ledger.note_learned(part.matches["entry"], part.learned_at[part.rows])
        self.counters.add("labels_not_learned", len(part.matches) - learned)
        return guard

    def _decisions(self, part: PolicyBatch, guard: Ints) -> Decisions:
        table = {name: column[: part.events] for name, column in part.table.items()}
        if self.policy.spec.lineup.others:
            table["model_weights"][:] = self.policy.model_weights(table)
        self.counters.add_decisions(table["action"])
        self.counters.add("events_held_out", int(np.count_nonzero(table["held_back"])))
        return Decisions(table, self.policy.decided_by(table["member"], guard))

    def _outcomes(self, part: PolicyBatch, labels: _LabelNames, sequence: Ints) -> Outcomes:
        """A record's key and id are read only where its label does not tell all that it has."""
        table, rows, messages = part.table, part.rows, part.matches["message"]
        told = (messages >= 0) & ~part.matches["assumed"]
        told[told] = labels.names.lengths[messages[told]] == table["name_length"][rows[told]]
        if told.all():
            places, attachments = messages.tolist(), None
            keys, ids = [labels.keys[at] for at in places], [labels.ids[at] for at in places]
        else:
            found = self.decision_log.identities(table, rows)
            keys, ids, attachments = map(list, zip(*found, strict=True))
        costs = self.counters.add_outcomes(part)
        columns = part.matches, table, rows, *costs, part.published
        return Outcomes(sequence, ids, keys, *columns, attachments)
