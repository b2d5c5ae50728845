"""Conditions on features, from the nodes of the leaf model, and the decisions that meet them.

A decision's record keeps its leaves and not its features. Its leaves tell which nodes it passed,
and so settle some other conditions too. A condition is used only if they settle it for every
decision that is counted, which makes its counts exact.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from copy import copy
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Bools, Floats, Ints
from learners.classifiers.scorer import Scorer
from learners.classifiers.trees import starts
from learners.reasons.values import Bins, bins_of

_COMMON = 16
_CACHED_RANKS = 1 << 18


class Term(NamedTuple):
    """One side of a split: a column of the leaf model, and a set of its `Bins`."""

    column: int
    values: int


Condition = frozenset[Term]
"""All of its terms hold."""


class _Span(NamedTuple):
    """A node. Numbered from left to right, a tree's leaves under one node are consecutive."""

    tree: int
    start: int
    end: int


class LeafTrees:
    """The nodes of the trees that the learner weighs, each with the condition that leads to it."""

    def __init__(self, scorer: Scorer) -> None:
        assert scorer.leaves
        file, self.counts = scorer.parse(scorer.leaves.model), np.array(scorer.leaves.counts)
        self._trees, places = file.trees, scorer.layout.columns[scorer.leaves.model]
        self.first_leaves, self._first_splits = starts(self.counts), starts(self.counts - 1)
        self.bins: dict[int, Bins] = {
            column: bins_of(scorer.layout.name(int(places[column])), file, column)
            for column in set(file.trees.columns[: self._first_splits[-1]].tolist())
        }
        self.ranks = np.zeros(self.first_leaves[-1], np.min_scalar_type(self.counts.max() - 1))
        """By leaf, its place in its tree from left to right."""
        self._narrowings: dict[int, list[tuple[int, int, _Span]]] = defaultdict(list)
        """By column: the values that reach a node's parent, those that reach it, and the node."""
        self._usage: dict[int, Counter[int]] = defaultdict(Counter)
        """By column and left side of a split, how many leaves lie under such splits."""
        self._implying: dict[Term, Ints] = {}
        self._steps: list[tuple[int, Term]] = []
        """By node: its parent or -1, and the term that leads from there."""
        nodes = [node for tree in range(len(self.counts)) for node in self._walk(tree)]
        self.tree, self.start, self.end, self.features = np.array(nodes, np.int64).reshape(-1, 4).T
        """By node: its `_Span`, and how many features its path tests."""

    def condition(self, node: int) -> Condition:
        terms = []
        while node >= 0:
            node, term = self._steps[node]
            terms.append(term)
        return joined(terms)

    def length(self, condition: Condition) -> float:
        return sum(self.bins[at].length(values) for at, values in merged(condition).items())

    def text(self, condition: Condition) -> str:
        terms = [self.bins[at].text(values) for at, values in sorted(merged(condition).items())]
        bracket = "({})" if len(terms) > 1 else "{}"
        return " and ".join(
            bracket.format(" or ".join(parts)) if len(parts) > 1 else parts[0] for parts in terms
        )

    def opposite(self, term: Term) -> Term:
        return Term(term.column, self.bins[term.column].all & ~term.values)

    def common_terms(self, column: int) -> list[Term]:
        """Both sides of the splits that most decisions pass, and so are likeliest to be settled."""
        left = [Term(column, values) for values, _ in self._usage[column].most_common(_COMMON)]
        return [*left, *map(self.opposite, left)]

    def implying(self, term: Term) -> Ints:
        """The `_Span`s of the highest nodes whose events all meet the term, as three rows."""
        if term not in self._implying:
            others, nodes = ~term.values, self._narrowings[term.column]
            spans = [
                span for before, after, span in nodes if before & others and not after & others
            ]
            self._implying[term] = np.array(spans, np.int64).reshape(-1, 3).T
        return self._implying[term]

    def _walk(self, tree: int) -> list[tuple[int, int, int, int]]:
        first, count = int(self._first_splits[tree]), int(self.counts[tree])
        children = self._trees.children[first : first + count - 1].tolist()
        sizes = [0] * (count - 1)
        for split in reversed(range(count - 1)):
            sizes[split] = sum(sizes[child] if child >= 0 else 1 for child in children[split])
        nodes = []
        waiting: list[tuple[int, int, int, dict[int, int]]] = [(0, -1, 0, {})] * (count > 1)
        while waiting:
            split, parent, start, allowed = waiting.pop()
            column = int(self._trees.columns[first + split])
            left = Term(column, self.bins[column].left_of(first + split))
            self._usage[column][left.values] += sizes[split]
            before = allowed.get(column, self.bins[column].all)
            for child, term in zip(children[split], (left, self.opposite(left)), strict=True):
                span = _Span(tree, start, start + (sizes[child] if child >= 0 else 1))
                below = allowed | {column: before & term.values}
                self._narrowings[column].append((before, below[column], span))
                if child >= 0:
                    waiting.append((child, len(self._steps), start, below))
                else:
                    self.ranks[self.first_leaves[tree] + ~child] = start
                self._steps.append((parent, term))
                nodes.append((*span, len(below)))
                start = span.end
        return nodes


class Paths:
    """The ways that some decisions took through the trees."""

    def __init__(self, trees: LeafTrees, leaves: Array) -> None:
        """From leaves[decision, tree]."""
        self.trees, self.count = trees, len(leaves)
        self._ranks = np.empty(leaves.shape[::-1], trees.ranks.dtype)
        for start in range(0, len(leaves), 1024):
            block = leaves[start : start + 1024] + trees.first_leaves[:-1]
            self._ranks[:, start : start + 1024] = trees.ranks[block].T
        self._known: dict[Term, Array] = {}

    def every(self, stride: int) -> "Paths":
        """A sample of the decisions."""
        sample = copy(self)
        sample._ranks, sample._known = self._ranks[:, ::stride].copy(), {}
        sample.count = len(range(0, self.count, stride))
        return sample

    def meeting(self, condition: Condition) -> Bools | None:
        """By decision. None if the leaves of any decision leave it open."""
        met = np.bitwise_and.reduce([self._known_to_meet(term) for term in condition])
        failing = [self._known_to_meet(self.trees.opposite(term)) for term in condition]
        if not np.unpackbits(np.bitwise_or.reduce([met, *failing]), count=self.count).all():
            return None
        return np.unpackbits(met, count=self.count).view(bool)

    def passed(self, row: int) -> Bools:
        """By node, whether this decision passed it."""
        ranks = self._ranks[self.trees.tree, row]
        return np.asarray((self.trees.start <= ranks) & (ranks < self.trees.end))

    def node_sums(self, rows: Ints, *columns: Floats) -> list[Floats]:
        """For each column of numbers, and by node, its sum over those rows that pass the node."""
        trees, first = self.trees, self.trees.first_leaves
        sums, chosen = np.zeros((len(columns), first[-1] + 1)), [each[rows] for each in columns]
        for tree, count in enumerate(trees.counts.tolist()):
            ranks = self._ranks[tree].take(rows).astype(np.intp)
            for own, values in zip(sums, chosen, strict=True):
                own[first[tree] + 1 : first[tree + 1] + 1] = np.bincount(ranks, values, count)
        starts, ends = first[trees.tree] + trees.start, first[trees.tree] + trees.end
        return [running[ends] - running[starts] for running in sums.cumsum(axis=1)]

    def _known_to_meet(self, term: Term) -> Array:
        """A bit for each decision."""
        if term not in self._known:
            trees, start, end = self.trees.implying(term)
            least, width = (
                one.astype(self._ranks.dtype)[:, None] for one in (start, end - start - 1)
            )
            known, step = np.zeros(self.count, bool), max(1, _CACHED_RANKS // self.count)
            for part in (slice(at, at + step) for at in range(0, len(trees), step)):
                ranks = self._ranks[trees[part]]
                # A rank below the least wraps around to a large number.
                ranks -= least[part]
                known |= (ranks <= width[part]).any(axis=0)
            self._known[term] = np.packbits(known)
        return self._known[term]


def joined(terms: Iterable[Term]) -> Condition:
    """Without the terms that another one implies."""
    given = set(terms)
    return frozenset(
        term
        for term in given
        if not any(t.column == term.column and not t.values & ~term.values for t in given - {term})
    )


def merged(condition: Condition) -> dict[int, int]:
    """By column, the values that meet all of its terms."""
    values: dict[int, int] = {}
    for column, own in condition:
        values[column] = values.get(column, own) & own
    return values
