"""Allocation makes room for a study in the store, and records what is asked for, before any of it is computed."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mcsim.components import Component, Spec
from mcsim.core.arrays import Level
from mcsim.core.errors import InputError
from mcsim.core.outputs import MODEL, TRIAL
from mcsim.core.trial_sets import NO_TRIALS, TrialSet
from mcsim.engine.changes import Change, definitions, key_of
from mcsim.engine.constants import set_constants
from mcsim.runtime.cell_config import CellConfig
from mcsim.runtime.simulation import prepared
from mcsim.runtime.work_units import WorkUnit
from mcsim.scenario import Cell, Study
from mcsim.store import Record, ResultKey, StoredStudy, StudyWriter
from mcsim.tasks import Metric
from mcsim.usercode.bundles import FromBundle


def random_metrics(study: Study, key: ResultKey) -> list[Metric]:
    """Return the study's metrics that have a value in each trial under a result key."""
    return study.random_metrics[key.estimator is None]


def users_components(study: Study, key: ResultKey, config: CellConfig | None, method: Spec | None) -> list[Component]:
    """Return the user's own functions on which the results under a key rest."""
    specs = [config and config.spec, method]
    specs += [(config.bound(one) if config else one).spec for one in random_metrics(study, key) if one.spec]
    return [component for spec in specs if spec for component in spec.users_components]


def source_of(component: Component, study: Study) -> str:
    """Return what a record notes of a function's text. One that is given as an object has none."""
    return study.plugins.text_hash if isinstance(component.origin, FromBundle) else "object"


def work_unit(study: Study, config: CellConfig, methods: Iterable[Spec], trials: TrialSet, **changes: Any) -> WorkUnit:
    """Return the work unit for some trials of a study's methods, with those `changes` to its fields."""
    start, stop = (trials.start, trials.stop) if trials else (0, 0)
    fields: dict[str, Any] = {
        "metrics": study.metrics,
        "open_metrics": study.open_metrics,
        "factors": tuple(study.factors),
    } | changes
    unit = WorkUnit(
        config, tuple(methods), start=start, stop=stop, skipped=TrialSet.span(start, stop) - trials, **fields
    )
    return unit if unit.trusted else replace(unit, plugins=study.plugins)


def keys_of(study: Study, stored: StoredStudy) -> Iterator[tuple[Cell, CellConfig, ResultKey, Spec | None]]:
    """Yield each result key that the study asks for, with its method: in a cell the methods', then the shared one."""
    for cell in study.cells:
        if cell.config:
            shared = key_of(stored, cell, None)
            for label, method in cell.methods.items():
                yield cell, cell.config, ResultKey(shared.levels, label), method
            yield cell, cell.config, shared, None


def own_trials(study: Study, cell: Cell, key: ResultKey) -> TrialSet:
    """Return the trials under a result key that are this run's to compute: all, or a shard's part."""
    trials = cell.trials_of(key.estimator)
    if study.shard is None:
        return TrialSet.span(0, trials)
    is_batched = key.estimator is None or cell.methods[key.estimator].component.batched
    return study.shard.part(trials, cell.stride if is_batched else 1, cell.levels)


def missing_trials(study: Study, stored: StoredStudy, cell: Cell, key: ResultKey) -> TrialSet:
    """Return the trials that the study asks for under a result key, and that the store lacks."""
    record, held = stored.records.get(key), stored.trials_of(key)
    metrics = [metric.name for metric in random_metrics(study, key)]
    if study.open_metrics and key.estimator is not None and record:
        if not record.open_metrics:
            return own_trials(study, cell, key) - held.failed
        metrics += record.returned
    return held.missing(cell.trials, metrics) & own_trials(study, cell, key)


def missing_bytes(study: Study, stored: StoredStudy) -> int:
    """Estimate the bytes that the values which the study lacks will take on disk."""
    total = 0
    for cell, _, key, _ in keys_of(study, stored):
        if metrics := random_metrics(study, key):
            trials = own_trials(study, cell, key)
            if key in stored.held:
                trials -= TrialSet.span(0, stored.held[key].extent)
            total += 8 * trials.count * cell.width_of(metrics)
    return total


def discard(stored: StudyWriter, changes: Sequence[Change]) -> None:
    """Delete the results of changed definitions, and those whose record is lost."""
    unexplained = [
        key for key, held in stored.held.items() if key not in stored.records and (held.extent or held.written)
    ]
    whole = {change.key for change in changes if change.metric is None}.union(unexplained)
    if whole:
        stored.clear(list(whole))
    partly = {(change.key, change.metric) for change in changes if change.metric and change.key not in whole}
    for key, metric in partly:
        stored.clear_metric(key, metric)
    for key, held in stored.held.items():  # A crash can leave values that never got their status.
        if held.done is not None:
            for metric, written in held.written.items():
                stored.remove(key, metric, written - held.done)
    stored.flush()
    for key, metric in partly:
        record = stored.records[key]
        record.forget_failures({metric: TrialSet.span(0, record.metrics.pop(metric))})
        record.metric_definitions.pop(metric, None)
        stored.touch(key)


def reopen_failed(study: Study, stored: StudyWriter, retried: dict[ResultKey, TrialSet]) -> None:
    """Make the failed trials that the study asks for not run, and the values of its metrics that failed missing.

    `retried` gathers the trials that a run's rounds have asked for, so that each is tried again only once.
    """
    for cell, _, key, _ in keys_of(study, stored):
        earlier = retried.get(key, NO_TRIALS)
        asked = own_trials(study, cell, key) - earlier
        retried[key] = earlier | asked
        stored.reopen(key, asked)
        if key not in stored.records:
            continue
        for failure in stored.records[key].failures.values():
            for metric in {metric.name for metric in random_metrics(study, key)} | {*stored.records[key].returned}:
                if failure.cause.metric in ("", metric):
                    stored.remove(key, metric, failure.trials & asked)


def allocate(study: Study, stored: StudyWriter) -> None:
    """Make room for all that a study asks for, and record its definitions and exact values."""
    trials, models = max(cell.trials for cell in study.cells), max(cell.models for cell in study.cells)
    stored.grow({**study.factors, "estimator": study.estimators}, study.written, {TRIAL: trials, MODEL: models})
    for metric in study.metrics:
        if not metric.exact:
            stored.declare(metric)
    cells = {key_of(stored, cell, None).levels: cell for cell in study.cells}
    for key, config, _ in definitions(study, stored):
        _lower(stored, key, stored.records[key])
        if config and key.estimator is None and not (key.levels in cells and cells[key.levels].config):
            with suppress(InputError):
                set_constants(stored, key, config, prepared(config).constants())
    for cell, _, key, method in keys_of(study, stored):
        _allocate_key(study, stored, cell, key, method)
    requested = _requested(cells, stored)
    for levels, count in requested.items():
        stored.set_requested(levels, count)
    for levels, cell in cells.items():
        for label in study.estimators:
            if label not in cell.methods:
                stored.exclude(ResultKey(levels, label), requested[levels])
            elif (levels, label) in stored.held and stored.held[ResultKey(levels, label)].excluded:
                stored.exclude(ResultKey(levels, label), 0)
    stored.trim()


def match_truths(study: Study, stored: StudyWriter) -> None:
    """Give each cell's stated truth the labels that the estimates have by now."""
    for cell in study.cells:
        if cell.config and stored.inner_labels:
            set_constants(stored, key_of(stored, cell, None), cell.config, cell.constants)


def _requested(cells: Mapping[tuple[Level, ...], Cell], stored: StudyWriter) -> dict[tuple[Level, ...], int]:
    """Return the trials asked of every cell of the store, now or by what it holds."""
    requested = dict.fromkeys(itertools.product(*(stored.levels[factor] for factor in stored.factors)), 0)
    for key, held in stored.held.items():
        requested[key.levels] = max(requested[key.levels], held.excluded.stop)
    requested |= {levels: cell.trials for levels, cell in cells.items()}
    for key, record in stored.records.items():
        requested[key.levels] = max(requested[key.levels], record.requested)
    return requested


def _lower(stored: StudyWriter, key: ResultKey, record: Record) -> None:
    """Lower the number of trials that a record asks for to the end of what is stored, gaps included.

    So the rest of a run that was cut short can be given up.
    """
    held = stored.trials_of(key)
    if held.extent < record.requested or any(
        held.written.get(name, NO_TRIALS).stop < trials for name, trials in record.metrics.items()
    ):
        last_failed = held.failed.stop
        record.requested = min(record.requested, held.extent)
        record.metrics = {
            name: min(trials, max(held.written.get(name, NO_TRIALS).stop, last_failed))
            for name, trials in record.metrics.items()
        }
        stored.touch(key)


def _allocate_key(study: Study, stored: StudyWriter, cell: Cell, key: ResultKey, method: Spec | None) -> None:
    assert cell.config
    config, trials, metrics = cell.config, cell.trials_of(key.estimator), random_metrics(study, key)
    before = vars(stored.records[key]).copy() if key in stored.records else None
    if before is None:
        stored.records[key] = Record(config.definition, method.definition if method else None)
    record = stored.records[key]
    record.data = config.data_key
    record.part = list(own_trials(study, cell, key).bounds or (0, 0)) if study.shard else []
    record.requested, record.models = max(record.requested, trials) if method else 0, cell.models
    names = [metric.name for metric in metrics] + (record.returned if study.open_metrics and before else [])
    record.metrics = record.metrics | {name: max(record.metrics.get(name, 0), trials) for name in names}
    if defined := {metric.name: config.definition_of(metric) for metric in metrics if metric.spec}:
        record.metric_definitions = record.metric_definitions | defined
    if own := users_components(study, key, config, method):
        record.sources = record.sources | {component.title: source_of(component, study) for component in own}
        record.unchecked = sorted({component.title for component in own if not component.verify})
    if method is None:
        record.block_size = cell.block_size if "generator" in {part.kind for part in own if part.batched} else 0
        set_constants(stored, key, config, cell.constants)
    if exact := [metric.name for metric in study.metrics if metric.exact and metric.shared == (method is None)]:
        for name, value in prepared(config).exact(exact, method).items():
            stored.set_constant(key, name, value)
    if vars(record) != before:  # No field was changed in place, so the shallow copy tells.
        stored.touch(key)
