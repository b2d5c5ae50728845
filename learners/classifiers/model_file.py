"""A model of any library, as trees that add up to its outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from learners.arrays import Array, Floats, Floats32, Ints
from learners.classifiers.trees import Trees


class Listings(NamedTuple):
    """What the user has listed beside the models."""

    classes: tuple[str, ...] = ()
    categories: Mapping[str, Sequence[str]] = {}
    """By feature, its values in code order."""


class Derived(Protocol):
    """Columns that a model computes from its features, and splits on. They follow the features."""

    sources: list[tuple[int, ...]]
    """For each, the features that it comes from."""

    def __call__(self, rows: Array, columns: Ints) -> Floats32:
        """The model's features are at these `columns`."""


@dataclass(frozen=True, kw_only=True)
class ModelFile:
    """A classifier's file, parsed and checked."""

    name: str
    trees: Trees
    outputs: int
    """1 for a binary model, else one for each class. The trees add to them in turn."""
    sigmoid: float
    """The slope with which each output becomes a probability, or 0 for a softmax over them."""
    averaged: bool = False
    """A random forest takes the mean of its trees, a boosted model their sum."""
    width: int
    feature_names: tuple[str, ...] | None
    categories: dict[int, tuple[str, ...]]
    aliases: dict[int, dict[str, int]] = field(default_factory=dict)
    """By feature, further values and the codes that they stand for."""
    derived: Derived | None = None
    class_names: tuple[str, ...] | None = None
    leaf_weights: Floats | None = None
    """How much of the training data reached each leaf."""
    zero_to_one: frozenset[int] = frozenset()
    """The features whose least value in training is known to be 0, and the greatest 1."""
    warnings: Sequence[str] = ()

    @property
    def classes(self) -> int:
        return max(self.outputs, 2)

    def codes(self, column: int) -> dict[str, int]:
        values = self.categories.get(column, ())
        return {value: code for code, value in enumerate(values)} | self.aliases.get(column, {})
