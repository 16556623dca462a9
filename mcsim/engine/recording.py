"""Recording puts results into the store, with their failures and warnings. Nothing stored is ever replaced here."""

from collections import Counter
from dataclasses import replace

import numpy as np

from mcsim.core.errors import InputError, RunError
from mcsim.core.trial_sets import NO_TRIALS, TrialSet
from mcsim.engine.allocation import random_metrics
from mcsim.engine.constants import set_constants
from mcsim.engine.inputs import record_inputs
from mcsim.engine.planning import CellGroup, Delivery
from mcsim.runtime.digest import agree
from mcsim.runtime.results import MethodResult, WorkResult
from mcsim.runtime.simulation import prepared
from mcsim.scenario import Study
from mcsim.store import ResultKey, StudyWriter


def record_result(
    stored: StudyWriter, group: CellGroup, result: WorkResult, deliveries: list[Delivery]
) -> Counter[tuple[str, str]]:
    """Store the deliveries of a work result, and count what the tables will not show: warnings, and errors of metrics.

    Each key of the counter is the text of a notice in two parts, which go before and after the count.
    """
    notices: Counter[tuple[str, str]] = Counter()
    if result.inputs:
        record_inputs(stored, result.inputs)
    if isinstance(result.digest, list):
        for levels in {key.levels: None for key, _, _, _ in deliveries}:
            _note_digest(stored, group, ResultKey(levels, None), result.digest)
    for key, trials, part, asked in deliveries:
        if part.problem:
            raise InputError(f"study {group.study.name}: {key.estimator or 'the data'}: {part.problem}")
        had_labels = bool(stored.records[key].labels)
        _store(group.study, stored, key, trials, part, asked)
        if stored.records[key].labels and not had_labels:  # So that a summary has its truth while the run lasts.
            set_constants(stored, ResultKey(key.levels, None), group.config, prepared(group.config).constants())
        if part.warnings or part.failures:
            notices.update(_notices(f"{group.study.name}: {key.estimator or 'the data'}", part))
    return notices


def _notices(who: str, result: MethodResult) -> Counter[tuple[str, str]]:
    notices = Counter({(f"{who} warned", f"time(s): {text}"): count for text, count in result.warnings.items()})
    for cause, failed in result.failures.values():
        if cause.metric:
            notices[f"{who} lacks the metric {cause.metric} in", "trial(s). `status` tells why"] += len(failed)
    return notices


def _note_digest(stored: StudyWriter, group: CellGroup, key: ResultKey, digest: list[float]) -> None:
    known = stored.records[key].digest
    if known is None:
        stored.records[key].digest = digest
        stored.touch(key)
    elif group.config.spec.trusted and known != digest and not agree(known, digest):  # Users' code has its own checks.
        raise RunError(f"study {group.study.name}: the same seed drew other data on another worker")


def _store(
    study: Study, stored: StudyWriter, key: ResultKey, trials: TrialSet, result: MethodResult, asked: int
) -> None:
    """Store those `trials` of the result under a key, for which the study asks `asked` trials in all."""
    record, held = stored.records[key], stored.trials_of(key)
    shapes = {metric.name: (record.models,) * len(metric.inner_dims) for metric in random_metrics(study, key)}
    if key.estimator is not None and study.open_metrics:
        _learn_metrics(stored, key, [name for name in result.values if name not in shapes], asked)
        shapes |= dict.fromkeys(record.returned, ())
    elif record.open_metrics:
        record.open_metrics = False  # These trials may have returned more than is stored of them.
        stored.touch(key)
    done = trials & (held.done or NO_TRIALS)
    if result.warnings and trials != done:
        record.warnings = dict(Counter(record.warnings) + Counter(result.warnings))
        stored.touch(key)
    failed = (
        _note_failures(stored, key, trials, done, result, list(shapes))
        if result.failures or record.failures
        else NO_TRIALS
    )
    values = {
        name: result.values[name] if name in result.values else np.full((result.count, *shape), np.nan)
        for name, shape in shapes.items()
    }
    stored.add(key, trials, result.start, values, failed)


def _learn_metrics(stored: StudyWriter, key: ResultKey, names: list[str], asked: int) -> None:
    """Note what the method returns. The trials that are done without a new name did not return it."""
    record, held = stored.records[key], stored.trials_of(key)
    for name in record.metric_definitions.keys() & names:
        raise InputError(f"{key.estimator} returns {name}, but a metric of yours is stored under that name. Rename one")
    new = [name for name in names if name not in record.metrics]
    if new and record.open_metrics and held.done:
        asked = max(asked, held.extent)
        for name in new:
            stored.add_absent(key, name, held.done - held.missing(asked, record.returned))
    if new or not record.open_metrics:
        record.open_metrics, record.metrics = True, record.metrics | dict.fromkeys(new, asked)
        stored.touch(key)


def _note_failures(
    stored: StudyWriter, key: ResultKey, trials: TrialSet, done: TrialSet, result: MethodResult, metrics: list[str]
) -> TrialSet:
    """Record why trials failed, and return those that fail as a whole.

    A trial that is `done`, and fails when it is run for a further metric, fails for that metric alone.
    """
    record, held, failed = stored.records[key], stored.trials_of(key), NO_TRIALS
    lacking = {name: trials - held.written.get(name, NO_TRIALS) for name in metrics}
    record.forget_failures({"": trials, **lacking})
    for failure in result.failure_sets():
        cause, failing = failure.cause, failure.trials & trials
        if cause.metric:
            record.add_failure(cause, failing & lacking[cause.metric])
            continue
        record.add_failure(cause, failing - done)
        failed |= failing - done
        for name in metrics:
            record.add_failure(replace(cause, metric=name), failing & done & lacking[name])
    stored.touch(key)
    return failed
