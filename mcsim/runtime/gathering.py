"""This module gathers the labelled values of one output over a work unit, whose trials may differ in their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcsim.core.arrays import Floats, Ints
from mcsim.core.labelled import Axes, Labelled, form_problem, size_problem, united
from mcsim.core.storable import Unstorable
from mcsim.core.trial_sets import TrialSet


@dataclass
class _Part:
    """A part has the values of some trials with the same axes: a row for each, in one array or several."""

    axes: Axes
    trials: list[int] = field(default_factory=list)
    rows: list[Floats] = field(default_factory=list)

    def runs(self) -> TrialSet:
        present = np.zeros(max(self.trials) + 1 - (first := min(self.trials)), dtype=bool)
        present[np.subtract(self.trials, first)] = True
        return TrialSet.where(present, first)


class Gatherer:
    """A gatherer keeps an output's values as they come, and then joins them by label."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._parts: list[_Part] = []
        self._forms: dict[tuple[tuple[str, ...], bool], None] = {}
        self._categories: dict[str, float] = {}

    def add(self, trials: Sequence[int], values: Labelled, rows: slice | Ints) -> None:
        """Keep those rows of the values, as these trials."""
        self._forms[values.form] = None
        self._categories.update(values.categories or ())
        if not self._parts or self._parts[-1].axes != values.axes:
            self._parts.append(_Part(values.axes))
        self._parts[-1].trials += trials
        self._parts[-1].rows.append(values.values[rows])

    def joined(self, start: int, count: int, plain: Floats | None) -> Labelled:
        """Return `count` trials from `start`. `plain` has what other trials gave as one number, which may be NaN."""
        if plain is not None and not np.isnan(plain).all():
            self._forms[(), False] = None
        if len(self._forms) > 1:
            raise Unstorable(form_problem(self._name, *list(self._forms)[:2]))
        axes = united(part.axes for part in self._parts)
        if problem := size_problem(self._name, {dim: len(labels) for dim, labels in axes.items()}):
            raise Unstorable(f"over all trials, {problem}")
        runs = [(run, part.axes) for part in self._parts for run in part.runs()]
        if self._parts[0].trials == list(range(start, start + count)):
            return Labelled(np.concatenate(self._parts[0].rows), axes, self._categories or None, runs)
        places = {dim: {label: place for place, label in enumerate(labels)} for dim, labels in axes.items()}
        values = np.full((count, *map(len, axes.values())), np.nan)
        for part in self._parts:
            at: Any = np.subtract(part.trials, start)
            if part.axes != axes:
                at = np.ix_(at, *([places[dim][label] for label in labels] for dim, labels in part.axes.items()))
            values[at] = np.concatenate(part.rows)
        return Labelled(values, axes, self._categories or None, runs)
