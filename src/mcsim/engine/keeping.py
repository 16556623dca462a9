"""Putting a result in its slot. Nothing that is stored is ever replaced here."""

from collections import Counter
from dataclasses import replace

import numpy as np

from mcsim.engine.claims import random_metrics
from mcsim.errors import InputError
from mcsim.ranges import Ranges
from mcsim.scenario import Study
from mcsim.store import Failure, Slot, StudyWriter
from mcsim.tasks.outcomes import Result


def failures_of(result: Result) -> list[Failure]:
    return [
        Failure(cause, Ranges.of(range(trial, trial + 1) for trial in sorted(trials)))
        for cause, trials in result.failures.values()
    ]


def keep(study: Study, stored: StudyWriter, slot: Slot, trials: Ranges, result: Result, asked: int) -> None:
    """Store those `trials` of the result. The study asks the slot for `asked` trials in all."""
    record, holding = stored.records[slot], stored.holding(slot)
    shapes = {metric.name: (record.models,) * metric.per_model for metric in random_metrics(study, slot)}
    if slot.estimator is not None and study.open_metrics:
        _learn_metrics(stored, slot, [name for name in result.values if name not in shapes], asked)
        shapes |= dict.fromkeys(record.returned, ())
    elif record.open_metrics:
        record.open_metrics = False  # These trials may have returned more than is stored of them.
        stored.touch(slot)
    done = trials & (holding.done or Ranges())
    if result.warnings and trials != done:
        record.warnings = dict(Counter(record.warnings) + Counter(result.warnings))
        stored.touch(slot)
    failed = (
        _note_failures(stored, slot, trials, done, result, list(shapes))
        if result.failures or record.failures
        else Ranges()
    )
    values = {
        name: result.values[name] if name in result.values else np.full((result.count, *shape), np.nan)
        for name, shape in shapes.items()
    }
    stored.add(slot, trials, result.start, values, failed)


def _learn_metrics(stored: StudyWriter, slot: Slot, names: list[str], asked: int) -> None:
    """Note what the method returns. The trials that are done without a new name did not return it."""
    record, holding = stored.records[slot], stored.holding(slot)
    for name in record.metric_definitions.keys() & names:
        raise InputError(
            f"{slot.estimator} returns {name}, but a metric of yours is stored under that name. Rename one"
        )
    new = [name for name in names if name not in record.metrics]
    if new and record.open_metrics and holding.done:
        asked = max(asked, holding.extent)
        for name in new:
            stored.add_absent(slot, name, holding.done - holding.missing(asked, record.returned))
    if new or not record.open_metrics:
        record.open_metrics, record.metrics = True, record.metrics | dict.fromkeys(new, asked)
        stored.touch(slot)


def _note_failures(
    stored: StudyWriter, slot: Slot, trials: Ranges, done: Ranges, result: Result, metrics: list[str]
) -> Ranges:
    """Record why trials failed, and return those that fail as a whole.

    A trial that is `done`, and fails when it is run for a further metric, fails for that metric alone.
    """
    record, holding, failed = stored.records[slot], stored.holding(slot), Ranges()
    lacking = {name: trials - holding.written.get(name, Ranges()) for name in metrics}
    record.forget_failures({"": trials, **lacking})
    for failure in failures_of(result):
        cause, failing = failure.cause, failure.trials & trials
        if cause.metric:
            record.add_failure(cause, failing & lacking[cause.metric])
            continue
        record.add_failure(cause, failing - done)
        failed |= failing - done
        for name in metrics if done else ():
            record.add_failure(replace(cause, metric=name), failing & done & lacking[name])
    stored.touch(slot)
    return failed
