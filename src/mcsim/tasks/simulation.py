"""Running a range of trials. The cluster's workers and `replay` both come here."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mcsim.registry import Spec
from mcsim.tasks.base import Block, Method, Metric, Task, Values
from mcsim.tasks.calling import prepare_method
from mcsim.tasks.digest import digest
from mcsim.tasks.outcomes import Cause, Outcome, Result
from mcsim.tasks.setup import Setup


@dataclass(frozen=True)
class Piece:
    """The trials from `start` to `stop` of some methods on one setup.

    With `open_metrics`, all that the methods return is kept, beside `metrics`.
    """

    setup: Setup
    methods: tuple[Spec, ...]
    metrics: tuple[Metric, ...]
    start: int
    stop: int
    open_metrics: bool = False
    wants_digest: bool = False

    @property
    def builtin(self) -> bool:
        """Whether it is free of users' code."""
        specs = [self.setup.spec, *self.methods, *(metric.spec for metric in self.metrics if metric.spec)]
        return all(spec.builtin for spec in specs)


Step = tuple[int, int, int]
"""A method's position in its piece (DATA for drawing and the shared metrics), a first trial and a number of trials."""
DATA = -1


class Watcher:
    """Hears of each step of a simulation. This one lets them all run."""

    def begin(self, step: Step) -> Cause | None:
        """Why the step must fail without being run, if it must."""
        return None

    def failed(self, error: BaseException) -> None:
        """Called while the exception is being handled."""


def simulate(piece: Piece, deadline: float = np.inf, watcher: Watcher | None = None) -> Outcome:
    """Run the piece, or as much as is begun before `time.perf_counter()` passes the deadline."""
    return _Simulation(piece, watcher or Watcher()).run(deadline)


_tasks: OrderedDict[str, Task] = OrderedDict()
_tasks_lock = threading.Lock()


def prepared(setup: Setup) -> Task:
    """The setup's task. The last few are kept, so that work that trials share is done once a cell."""
    with _tasks_lock:
        task = _tasks.pop(setup.key, None) or setup.prepare()
        _tasks[setup.key] = task
        if len(_tasks) > 8:
            _tasks.popitem(last=False)
    return task


class _Simulation:
    def __init__(self, piece: Piece, watcher: Watcher) -> None:
        self.piece, self.watcher, self.task = piece, watcher, prepared(piece.setup)
        self.methods = [prepare_method(self.task, spec) for spec in piece.methods]
        random = [metric for metric in piece.metrics if not metric.exact]
        self.own = [metric.name for metric in random if not metric.shared]
        self.shared = [metric.name for metric in random if metric.shared]
        # One for each method, and last, at the position DATA, one for the shared metrics.
        self.results = [Result(piece.start, piece.stop - piece.start) for _ in range(len(self.methods) + 1)]
        self.digest: list[float] | None = None

    def run(self, deadline: float) -> Outcome:
        began, start, stop = time.perf_counter(), self.piece.start, self.piece.start
        for reached in self._progress():
            stop = reached
            if time.perf_counter() > deadline:
                break
        seconds = time.perf_counter() - began
        if self.piece.wants_digest and self.digest is None:
            self._draw(0, range(0))
        for result in self.results:
            result.shorten(stop - start)
        return Outcome(start, stop, self.results[:DATA], self.results[DATA], self.digest, seconds)

    def _progress(self) -> Iterator[int]:
        """Run the trials in order, and yield each point at which it may stop."""
        size, start, stop = self.task.block_size, self.piece.start, self.piece.stop
        batched = [position for position, method in enumerate(self.methods) if method.spec.component.batched]
        single = [position for position in range(len(self.methods)) if position not in batched]
        for number in range(start // size, -(-stop // size)):
            trials = range(max(start, number * size), min(stop, (number + 1) * size))
            if block := self._draw(number, trials):
                for position in [DATA] * bool(self.shared) + batched:
                    self._attempt(position, block, trials)
                for trial in trials if single else ():
                    alone = block.take(trial)
                    for position in single:
                        self._attempt(position, alone, range(trial, trial + 1))
                    if not (batched or self.shared):
                        yield trial + 1
            yield trials.stop

    def _draw(self, number: int, trials: range) -> Block | None:
        """The block. If it cannot be drawn, its trials fail for every method."""
        size = self.task.block_size
        block = self._guarded((DATA, number * size, size), lambda: self.task.draw(number))
        if isinstance(block, Cause):
            for result in self.results[:DATA]:
                result.fail(block, list(trials))
            return None
        assert isinstance(block, Block)
        if number == 0 and self.piece.wants_digest:
            self.digest = digest(block.data())
        return block

    def _attempt(self, position: int, block: Block, trials: range) -> None:
        """Score a whole block and keep its `trials`. If that raises, find out which trials do so alone."""
        result = self.results[position]
        values = self._guarded((position, block.first, block.size), lambda: self._score(position, block))
        if isinstance(values, Cause):
            if block.size == 1:
                result.fail(values, list(trials))
            else:
                for trial in trials:
                    self._attempt(position, block.take(trial), range(trial, trial + 1))
            return
        assert isinstance(values, dict)
        rows = slice(trials.start - block.first, trials.stop - block.first)
        wanted = self.shared if position == DATA else self.own
        result.record({k: v for k, v in values.items() if k in wanted or self.piece.open_metrics}, rows, trials.start)
        for reason, unusable in self.task.unusable(values).items() if position != DATA else ():
            if unusable.any():
                result.fail(Cause(reason), (trials.start + np.flatnonzero(unusable[rows])).tolist())

    def _score(self, position: int, block: Block) -> Values:
        if position == DATA:
            return self.task.measure(block, self.shared)
        method: Method = self.methods[position]
        return self.task.evaluate(block, method, self.own)

    def _guarded(self, step: Step, action: Callable[[], object]) -> object:
        """What the action returns, or the Cause of its failure."""
        try:
            return self.watcher.begin(step) or action()
        except (Exception, SystemExit) as error:
            self.watcher.failed(error)
            return Cause.of(error)
