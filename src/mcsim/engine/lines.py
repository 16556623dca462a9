"""The trials still to be computed on one setup, and what becomes of their results."""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from mcsim.engine.changes import slot_of
from mcsim.engine.claims import missing, random_metrics
from mcsim.errors import RunError
from mcsim.registry import Spec
from mcsim.scenario import Cell, Study
from mcsim.store import Ranges, Slot, StudyWriter
from mcsim.tasks import Setup
from mcsim.tasks.digest import agree
from mcsim.tasks.outcomes import Cause, Outcome, Result
from mcsim.tasks.simulation import Piece

PROBATION = Ranges.span(0, 20)
"""A method that raises in all of these trials of a cell is taken to have a bug."""

_MOST_VALUES = 1 << 21  # In one piece's outcome.


@dataclass(eq=False)
class Demand:
    """What some slots lack of one method, or with no `method` of the shared metrics. It is computed once for all."""

    method: Spec | None
    slots: dict[Slot, Ranges] = field(default_factory=dict)
    todo: Ranges = field(default_factory=Ranges)
    bugs: Ranges = field(default_factory=Ranges)
    proven: bool = False

    @property
    def broken(self) -> bool:
        return self.bugs == PROBATION

    def add(self, trials: Ranges) -> None:
        """Add to what is to do, of which a broken method does nothing past its probation."""
        self.todo = (self.todo | trials) & PROBATION if self.broken else self.todo | trials


class Line:
    """Cells that differ only in their methods share a line, and so each block of data is drawn once.

    Batched methods and those that see one trial have separate lines: the first go by whole blocks, the others by
    single trials. `cost` is the seconds that one method took for one trial when last measured.
    """

    def __init__(self, study: Study, stored: StudyWriter, cell: Cell, *, batched: bool) -> None:
        assert cell.setup
        self.study, self.stored, self.batched = study, stored, batched
        self.setup: Setup = cell.setup
        self.step, self.models = cell.block_size if batched else 1, cell.models
        self.demands: dict[str, Demand] = {}
        self.cost: float | None = None
        self.warnings: Counter[tuple[str | None, str]] = Counter()
        self.builtin = Piece(self.setup, (), study.metrics, 0, 0).builtin

    def want(self, slot: Slot, method: Spec | None, trials: Ranges) -> None:
        demand = self.demands.setdefault(method.key if method else "", Demand(method))
        demand.slots[slot] = trials
        whole = (
            range(run.start - run.start % self.step, min(run.stop + -run.stop % self.step, trials.stop))
            for run in trials
        )
        holding, settled = self.stored.holding(slot), PROBATION - trials
        for failure in self.stored.records[slot].failures.values():
            if failure.cause.bug:
                demand.bugs |= failure.trials & holding.failed & settled
        demand.proven |= method is None or bool((settled & ((holding.done or Ranges()) | holding.failed)) - demand.bugs)
        demand.add(trials if demand.broken else Ranges.of(whole))

    def _ready(self, demand: Demand) -> Ranges:
        """Users' code gets past its probation only once one trial of it has not raised."""
        if demand.proven or (self.builtin and demand.method and demand.method.builtin):
            return demand.todo
        return demand.todo & Ranges.span(0, PROBATION.stop + -PROBATION.stop % self.step)

    def take(self, seconds: float, cost: float | None) -> Piece | None:
        """The next piece, of about that many seconds; the least possible if nothing is known of the `cost`."""
        runs = {demand: next(iter(ready)) for demand in self.demands.values() if (ready := self._ready(demand))}
        if not runs:
            return None
        start = min(run.start for run in runs.values())
        taken = [demand for demand, run in runs.items() if run.start == start]
        width = len(taken) * sum(self.models if metric.per_model else 1 for metric in self.study.metrics) + len(taken)
        count = int(min(seconds / (cost * len(taken)), _MOST_VALUES / width)) if cost else 1
        stop = min(
            start + max(count, 1) + -(start + max(count, 1)) % self.step,
            *(run.stop if run.start == start else run.start for run in runs.values()),
        )
        for demand in taken:
            demand.todo -= Ranges.span(start, stop)
        methods = tuple(demand.method for demand in taken if demand.method)
        metrics = tuple(metric for metric in self.study.metrics if not metric.shared or len(methods) < len(taken))
        return Piece(
            self.setup, methods, metrics, start, stop, self.study.open_metrics, start == 0, tuple(self.study.factors)
        )

    def demands_of(self, piece: Piece) -> list[Demand]:
        """Those of its methods in order, then that of the shared metrics if it computes them."""
        shared = any(metric.shared and not metric.exact for metric in piece.metrics)
        return [self.demands[method.key] for method in piece.methods] + ([self.demands[""]] if shared else [])

    def give_back(self, piece: Piece, start: int) -> None:
        """The piece's trials from `start` were not run."""
        for demand in self.demands_of(piece):
            demand.add(Ranges.span(start, piece.stop))

    def accept(self, piece: Piece, outcome: Outcome) -> None:
        demands = self.demands_of(piece)
        if outcome.digest is not None:
            for levels in {slot.levels for demand in demands for slot in demand.slots}:
                self._note_digest(Slot(levels, None), outcome.digest)
        span = Ranges.span(outcome.start, outcome.stop)
        self.cost = max(outcome.seconds, 1e-9) / (span.count * len(demands))
        for demand, result in zip(demands, [*outcome.results, outcome.shared], strict=False):
            failures = [
                (cause, Ranges.of(range(t, t + 1) for t in sorted(trials)))
                for cause, trials in result.failures.values()
            ]
            for cause, trials in failures:
                demand.bugs |= trials & PROBATION if cause.bug and demand.method else Ranges()
            demand.proven |= bool((span & PROBATION) - demand.bugs)
            for slot, lacking in demand.slots.items():
                if kept := lacking & (span & PROBATION if demand.broken else span):
                    self._store(slot, kept, result, [(cause, trials & kept) for cause, trials in failures])
                    demand.slots[slot] = lacking - kept
        self.give_back(piece, outcome.stop)

    def _note_digest(self, slot: Slot, digest: list[float]) -> None:
        record = self.stored.records[slot]
        if record.digest is None:
            record.digest = digest
            self.stored.touch(slot)
        elif not agree(record.digest, digest):
            raise RunError(f"study {self.study.name}: the same seed drew other data. Does its code use only `rng`?")

    def _store(self, slot: Slot, trials: Ranges, result: Result, failures: list[tuple[Cause, Ranges]]) -> None:
        record, failed = self.stored.records[slot], Ranges()
        shapes = {metric.name: (self.models,) * metric.per_model for metric in random_metrics(self.study, slot)}
        if self.study.open_metrics and slot.estimator is not None:
            shapes = (
                dict.fromkeys([*(record.metrics.keys() - record.metric_definitions.keys()), *result.values], ())
                | shapes
            )
            if not record.open_metrics or shapes.keys() - record.metrics.keys():
                record.open_metrics, record.metrics = True, dict.fromkeys(shapes, record.requested) | record.metrics
                self.stored.touch(slot)
        if record.failures or failures or result.warnings:
            record.forget_failures(trials)
            for cause, failing in failures:
                if failing:
                    record.add_failure(cause, failing)
                    failed |= failing
            for text, count in result.warnings.items():
                record.warnings[text] = record.warnings.get(text, 0) + count
                self.warnings[slot.estimator, text] += count
            self.stored.touch(slot)
        for run in trials:
            rows = slice(run.start - result.start, run.stop - result.start)
            values = {
                name: result.values[name][rows] if name in result.values else np.full((len(run), *shape), np.nan)
                for name, shape in shapes.items()
            }
            self.stored.add(slot, run, values, failed & Ranges.span(run.start, run.stop))


def stopped(study: Study, stored: StudyWriter) -> Iterator[tuple[Cell, str, Cause]]:
    """Each cell and label of a method that raised throughout its probation, with the first error."""
    for cell in study.cells:
        for label in cell.methods:
            slot = slot_of(stored, cell, label)
            failures = [failure for failure in stored.records[slot].failures.values() if failure.cause.bug]
            if failures and not reduce(operator.sub, (failure.trials for failure in failures), PROBATION):
                yield cell, label, min(failures, key=lambda failure: failure.trials.start).cause


def plan(study: Study, stored: StudyWriter) -> list[Line]:
    """The lines of all that a claimed study lacks, in the grid's order."""
    lines: dict[tuple[str, bool], Line] = {}
    for cell in study.cells:
        for label, method in [*cell.methods.items(), (None, None)] if cell.setup else ():
            slot = slot_of(stored, cell, label)
            if cell.setup and (trials := missing(study, stored, cell, slot)):
                key = cell.setup.key, method is None or method.component.batched
                if key not in lines:
                    lines[key] = Line(study, stored, cell, batched=key[1])
                lines[key].want(slot, method, trials)
    return list(lines.values())
