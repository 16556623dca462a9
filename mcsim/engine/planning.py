"""Planning cuts the trials that a store lacks into work units, and those into Dask tasks, by their measured cost.

It reads the store once, in `plan`, and never writes to it.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from mcsim.components import Spec
from mcsim.core.failures import FIRST_TRIALS, early_errors
from mcsim.core.memo import lazy
from mcsim.core.trial_sets import NO_TRIALS, TrialSet
from mcsim.engine.allocation import keys_of, missing_trials, random_metrics, work_unit
from mcsim.runtime.results import MethodResult, WorkResult
from mcsim.runtime.work_units import WorkUnit
from mcsim.scenario import Cell, Study
from mcsim.store import ResultKey, StoredStudy

MOST_VALUES = 1 << 21
"""The results of one Dask task hold about this many values at most, and down to a quarter with many threads."""

_SHORTEST_TASK = 0.05  # Seconds; Dask's own cost is a tenth of it.
_WORK_UNIT_COST = 3e-4  # Seconds
_FAST = 3e-7  # Seconds for one batched method on one trial, until it is measured.

Delivery = tuple[ResultKey, TrialSet, MethodResult, int]
"""A delivery is some trials of a result that are to be stored under a key, and the number asked for there in all."""


@dataclass(eq=False)
class MissingTrials:
    """These are the trials that a cell group lacks of one method, or with no `method` of the shared metrics.

    `lacking` has them by result key, and `unsent` those that no work unit has taken. `errors` are the FIRST_TRIALS in
    which the method raised, and it `works` once it has passed one of them.
    """

    method: Spec | None
    lacking: dict[ResultKey, TrialSet] = field(default_factory=dict)
    unsent: TrialSet = NO_TRIALS
    errors: TrialSet = NO_TRIALS
    works: bool = False

    def allowed(self, trials: TrialSet) -> TrialSet:
        """Return those of the trials that may be run. A broken method runs none but the first."""
        return trials & FIRST_TRIALS if self.errors == FIRST_TRIALS else trials


class CellGroup:
    """A cell group is the cells that differ only in their methods, so that each block of their data is drawn once.

    Batched methods and those that see one trial are in separate groups: the first go by whole blocks, and the others by
    single trials. That is the `stride`. `cost` is the seconds that one method last took for one trial.
    """

    def __init__(self, study: Study, cell: Cell, *, batched: bool) -> None:
        assert cell.config
        self.study = study
        self.config = cell.config
        self.batched = batched
        self.stride = cell.block_size if batched else 1
        self.missing: dict[str, MissingTrials] = {}
        self.cost: float | None = None
        self.cell = cell
        self._trusted = self.config.spec.trusted and all(spec.trusted for spec in self.config.metrics.values())
        self._asked: dict[ResultKey, int] = {}

    def add(self, key: ResultKey, method: Spec | None, trials: TrialSet, asked: int, errors: TrialSet) -> None:
        """Note that a key lacks those of its first `asked` trials, and that its method has raised in the `errors`."""
        missing = self.missing.setdefault(method.key if method else "", MissingTrials(method))
        missing.lacking[key] = trials
        self._asked[key] = asked
        if method is None:
            missing.works = True
        elif settled := (FIRST_TRIALS & TrialSet.span(0, asked)) - trials:
            missing.errors |= errors & settled
            missing.works |= bool(settled - missing.errors)
        if missing.errors != FIRST_TRIALS:
            trials = trials.whole(self.stride) & TrialSet.span(0, trials.stop)
        missing.unsent = missing.allowed(missing.unsent | trials)

    @lazy
    def width(self) -> float:
        """Return how many values one method gives in one trial, on average. Results may show that it is more."""
        keys = (next(iter(missing.lacking)) for missing in self.missing.values())
        return sum(self.cell.width_of(random_metrics(self.study, key)) for key in keys) / len(self.missing)

    def _ready(self, missing: MissingTrials) -> TrialSet:
        """Return those of the missing trials that can be sent to a worker now.

        Users' code is held to FIRST_TRIALS until it has passed one of them, so that a broken function wastes little.
        """
        if missing.method is None and any(spec.steps for spec in self.config.metrics.values()):
            # The shared metrics keep pace with the methods, or their steps would run twice.
            untried = (other for other in self.missing.values() if not other.works and other.errors != FIRST_TRIALS)
            if any(trials & FIRST_TRIALS for other in untried for trials in other.lacking.values()):
                return missing.unsent & FIRST_TRIALS.whole(self.stride)
        if missing.works or (self._trusted and missing.method and missing.method.trusted):
            return missing.unsent
        return missing.unsent & FIRST_TRIALS.whole(self.stride)

    def take(self, seconds: float, cost: float | None) -> WorkUnit | None:
        """Return the next work unit, of about that many seconds, or the smallest if nothing is known of the `cost`."""
        ready = {missing: trials for missing in self.missing.values() if (trials := self._ready(missing))}
        if not ready:
            return None
        start = min(trials.start for trials in ready.values())
        first = [missing for missing in ready if ready[missing].start == start]
        count = max(int(seconds / (cost * len(first))), 1) if cost else 1
        # A work result also has room for the trials that its work unit skips.
        room = max(int(MOST_VALUES / (len(first) * max(self.width, 1))), 1)
        trials = ready[first[0]].first(count) & TrialSet.span(start, start + room)
        trials = trials.whole(self.stride) & ready[first[0]]
        taken = [missing for missing in first if not trials - ready[missing]]
        for missing in taken:
            missing.unsent -= trials
        methods = tuple(missing.method for missing in taken if missing.method)
        metrics = tuple(metric for metric in self.study.metrics if not metric.shared or len(methods) < len(taken))
        # Every shard draws the first data, so that a merge can tell whether all had the same random streams.
        wants_digest = start == 0 or (self.study.shard is not None and self.cost is None)
        return work_unit(self.study, self.config, methods, trials, metrics=metrics, wants_digest=wants_digest)

    def runs(self, trials: TrialSet, methods: Collection[MissingTrials]) -> int:
        """Return how many runs of one method on one trial these trials take. A stride is always computed whole."""
        return trials.whole(self.stride).count * len(methods)

    def served_by(self, unit: WorkUnit) -> list[MissingTrials]:
        """Return the missing trials of a work unit's methods in order, and then of the shared metrics if it has any."""
        served = [self.missing[method.key] for method in unit.methods]
        if any(metric.shared and not metric.exact for metric in unit.metrics):
            served.append(self.missing[""])
        return served

    def deliveries(self, unit: WorkUnit, trials: TrialSet, result: WorkResult) -> Iterator[Delivery]:
        """Count those trials of a work unit as done, and yield what is to be stored of its result."""
        served = self.served_by(unit)
        parts = [*result.results, result.shared]
        if trials != unit.trials or any(missing.unsent for missing in self.missing.values()):  # More is to be cut.
            self.width = max(self.width, sum(part.width for part in parts) / len(served))
        self.cost = max(result.seconds, 1e-9) / self.runs(trials, served)
        for missing, part in zip(served, parts, strict=False):
            if missing.method and not missing.works:
                if part.failures:
                    missing.errors |= early_errors(part.failure_sets())
                missing.works = bool((trials & FIRST_TRIALS) - missing.errors)
            for key, lacking in missing.lacking.items():
                if kept := lacking & missing.allowed(trials):
                    missing.lacking[key] = lacking - kept
                    yield key, kept, part, self._asked[key]


def _goes_by_blocks(cell: Cell, method: Spec | None) -> bool:
    """Tell whether a method, or with None the shared metrics, runs in whole blocks. Those that share steps go alike."""
    assert cell.config
    if cell.trial_by_trial:
        return False
    if not any(spec.steps for spec in [*cell.methods.values(), *cell.config.metrics.values()]):
        return method is None or method.component.batched
    shared = [spec for spec in cell.config.metrics.values() if "result" not in spec.component.needs]
    batched = [part for spec in cell.methods.values() for part in spec.walk() if part.component.batched]
    return cell.block_size > 1 and (method is None or bool(batched) or any(spec.steps for spec in shared))


def plan(study: Study, stored: StoredStudy) -> list[CellGroup]:
    """Return the cell groups of all that a study lacks, in the grid's order. It must have been allocated."""
    groups: dict[tuple[str, bool], CellGroup] = {}
    for cell, config, key, method in keys_of(study, stored):
        if trials := missing_trials(study, stored, cell, key):
            batched = _goes_by_blocks(cell, method)
            if (config.key, batched) not in groups:
                groups[config.key, batched] = CellGroup(study, cell, batched=batched)
            errors = early_errors(stored.records[key].failures.values())
            groups[config.key, batched].add(key, method, trials, cell.trials_of(key.estimator), errors)
    return list(groups.values())


Batch = list[tuple[CellGroup, WorkUnit]]


class Backlog:
    """A backlog is the work of some cell groups, counted in runs of one method on one trial.

    It hands each result to `record`, with its cell group and the deliveries.
    """

    def __init__(
        self, groups: Sequence[CellGroup], record: Callable[[CellGroup, WorkResult, list[Delivery]], None]
    ) -> None:
        # Every study begins early: its set-up then overlaps with the others' kernels, and its errors show at once.
        firsts = {group.study.name: group for group in reversed(groups)}
        self._open = OrderedDict.fromkeys([*firsts.values(), *groups])
        self._record = record
        self._costs: dict[tuple[str, bool], float] = {}
        self.total = sum(one.unsent.count for group in groups for one in group.missing.values())
        self._unsent = sum(group.runs(one.unsent, [one]) for group in groups for one in group.missing.values())
        self._done = 0
        self.guess = self.total * _FAST

    @property
    def share(self) -> float:
        """Return how much of the work is done, from 0 to 1."""
        return min(self._done / self.total, 1)

    def take(self, seconds: float, threads: int) -> Batch:
        """Return up to about `seconds` of work, and less near the end, so that all threads finish together.

        A group that has not run yet is expected to cost what its study's last one did, and a study's first to be fast
        if it is batched. A wrong guess does no harm, since a worker hands back what it has not begun in time.
        """
        batch: Batch = []
        left = None
        values = MOST_VALUES / min(max(threads / 2, 1), 4)  # The driver may hold the results of all threads at once.
        while self._open and (left is None or left > 0):
            group = next(iter(self._open))
            measured = group.cost or self._costs.get((group.study.name, group.batched))
            cost = measured or (_FAST if group.batched else None)
            if cost:
                cost = max(cost, group.width * seconds / values)  # So a task's results are of bounded size.
            if left is None:
                left = min(seconds, max(self._unsent * (cost or 0) / (2 * threads), _SHORTEST_TASK if measured else 0))
            if not (unit := group.take(left, cost)):
                del self._open[group]
                continue
            batch.append((group, unit))
            runs = group.runs(unit.trials, group.served_by(unit))
            self._unsent -= runs
            left -= runs * cost + _WORK_UNIT_COST if cost else left
        return batch

    def settle(self, batch: Batch, results: list[WorkResult]) -> None:
        """Pass on the results of the first work units of a batch, and take back the trials that were not run."""
        for position, (group, unit) in enumerate(batch):
            served = group.served_by(unit)
            ran = NO_TRIALS
            if position < len(results):
                result = results[position]
                ran = unit.trials & TrialSet.span(result.start, result.stop)
                self._record(group, result, list(group.deliveries(unit, ran, result)))
                self._costs[group.study.name, group.batched] = group.cost or 0
            left = unit.trials - ran
            for missing in served:
                missing.unsent = missing.allowed(missing.unsent | left)
            self._done += ran.count * len(served)
            self._unsent += group.runs(left, served)
            if group not in self._open and any(missing.unsent for missing in group.missing.values()):
                self._open[group] = None
                self._open.move_to_end(group, last=False)
