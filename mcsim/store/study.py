"""This module reads a stored study, and surveys what it holds, what it lacks and what went wrong."""

import itertools
import math
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import zarr

from mcsim.core.arrays import Array, Bools, Floats, Level
from mcsim.core.errors import InputError, unknown
from mcsim.core.failures import Failure
from mcsim.core.labelled import Label, Labelled
from mcsim.core.outputs import TRIAL
from mcsim.core.trial_sets import NO_TRIALS, TrialSet
from mcsim.store import layout
from mcsim.store.chunks import Chunks
from mcsim.store.labels import in_order
from mcsim.store.location import StoreLocation
from mcsim.store.records import Record, ResultKey, StoredTrials
from mcsim.store.shown import shown_levels

_WINDOW = 1 << 20  # Values read at a time.

T = TypeVar("T")


def studies_of(root: zarr.Group) -> dict[str, zarr.Group]:
    """Return the groups that have their arrays, in the order in which they were first run."""
    if root.metadata.consolidated_metadata is None:  # The store is only just being created.
        return {}
    groups = {name: group for name, group in root.groups() if "status" in group}
    return dict(sorted(groups.items(), key=lambda item: cast(int, item[1].attrs["position"])))


def named(studies: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    """Return the studies with these `names`, or with none all of them."""
    for name in set(names).difference(studies):
        raise InputError(unknown("study", name, studies))
    return {name: study for name, study in studies.items() if not names or name in names}


class StoredStudy:
    """This class reads one study of a store. The group's attributes, not its coordinates, give its levels."""

    def __init__(self, group: zarr.Group) -> None:
        self.group = group
        self.attributes: dict[str, Any] = dict(group.attrs)
        self.arrays: dict[str, zarr.Array[Any]] = dict(group.arrays())
        self._index_levels()

    def _index_levels(self) -> None:
        self.factors: list[str] = self.attributes.get("factors", [])
        self.levels: dict[str, list[Level]] = self.attributes.get("levels", {"estimator": []})
        self.inner_labels: dict[str, list[Label]] = self.attributes.get("inner_labels", {})
        self.categories: dict[str, dict[str, float]] = self.attributes.get("categories", {})
        self.coordinates: dict[str, list[Level]] = self.levels | self.inner_labels
        self._positions = {dim: {one: i for i, one in enumerate(levels)} for dim, levels in self.coordinates.items()}
        self._axes = [self._positions[dim] for dim in [*self.factors, "estimator"]]

    def index(self, key: ResultKey) -> tuple[int, ...]:
        levels = key.levels if key.estimator is None else (*key.levels, key.estimator)
        return tuple(map(operator.getitem, self._axes, levels))

    def key(self, index: tuple[int, ...]) -> ResultKey:
        levels = tuple([self.levels[factor][i] for factor, i in zip(self.factors, index, strict=False)])
        return ResultKey(levels, str(self.levels["estimator"][index[-1]]) if len(index) > len(self.factors) else None)

    def read(self, name: str) -> Array:
        return Chunks(self.arrays[name]).read([range(size) for size in self.arrays[name].shape])

    def read_trials(self, key: ResultKey, name: str, trials: range) -> Floats | Labelled:
        """Return a metric's values under one key, with that key's own labels. `StudyWriter.add` takes the same."""
        index = [range(i, i + 1) for i in self.index(key)]
        dims = layout.inner_dimensions(self.arrays[name], self.factors)
        filled = self.filled(key, dims)
        values: Floats = Chunks(self.arrays[name]).read([*index, trials, *filled])[(0,) * len(index)]
        if name not in self.categories and not self.inner_labels.keys() & dims:
            return values
        axes = {dim: tuple(self.inner_labels[dim][i] for i in at) for dim, at in zip(dims, filled, strict=True)}
        return Labelled(values, axes, self.categories.get(name))

    def labels_of(self, keys: Iterable[ResultKey], dim: str) -> list[Label]:
        """Return the labels that these result keys have along a dimension, in the order in which they are shown."""
        known = [key for key in keys if key in self.records]
        if len(known) > 1:
            shown = shown_levels(self.attributes)
            ranks: list[dict[Level | None, int]] = [
                {level: i for i, level in enumerate(shown[name])} for name in [*self.factors, "estimator"]
            ]
            known.sort(
                key=lambda key: [of.get(one, -1) for of, one in zip(ranks, [*key.levels, key.estimator], strict=True)]
            )
        return in_order(self.records[key].labels.get(dim, []) for key in known)

    def label_order(self) -> dict[str, list[int]]:
        """Return the positions in the order in which they are shown, of each dimension whose labels lie in another."""
        order = {}
        for dim, stored in self.inner_labels.items():
            places = self._positions[dim]  # A run may have added labels since the attributes were read.
            labels = dict.fromkeys([*self.labels_of(self.records, dim), *stored])
            order[dim] = [places[label] for label in labels if label in places]
        return {dim: at for dim, at in order.items() if at != sorted(at)}

    def filled(self, key: ResultKey, dims: Sequence[str]) -> list[Sequence[int]]:
        """Return the positions along these inner dimensions that a key's values fill. The rest is padding.

        Along labels they are the key's own and the first, which tells that a trial with no labels is computed.
        """
        sizes, filled = layout.sizes(self.attributes), list[Sequence[int]]()
        for dim, part in zip(dims, self.records.get(key, Record({})).filled(dims), strict=True):
            if dim in self.inner_labels:
                filled.append(sorted({0, *(self._positions[dim].get(one, 0) for one in self.labels_of([key], dim))}))
            else:
                filled.append(range(sizes[dim])[part])
        return filled

    def metrics(self, *, shared: bool) -> list[str]:
        """Return the variables that have trials, but for the status."""
        dims = {name: layout.dimensions(array) for name, array in self.arrays.items() if name != "status"}
        return [name for name in dims if TRIAL in dims[name] and ("estimator" not in dims[name]) == shared]

    @cached_property
    def records(self) -> dict[ResultKey, Record]:
        """Return the records that are there. A result key whose record is damaged has none."""
        tables = [self.read(name) for name in layout.RECORDS.values() if name in self.arrays]
        return {
            self.key(index): Record.loads(text) for table in tables for index, text in np.ndenumerate(table) if text
        }

    @cached_property
    def held(self) -> dict[ResultKey, StoredTrials]:
        """Find each result key's stored trials by reading every chunk. The status is read first, being written last."""
        held: dict[ResultKey, StoredTrials] = {}

        def holding(key: ResultKey) -> StoredTrials:
            return held.get(key) or held.setdefault(key, StoredTrials.empty(key))

        for keys, start, status in self._windows("status"):
            for name, code in ("done", layout.DONE), ("failed", layout.FAILED), ("excluded", layout.EXCLUDED):
                for row, trials in _trials_by_row(status == code, start):
                    found = holding(keys[row])
                    setattr(found, name, getattr(found, name) | trials)
        for metric in self.metrics(shared=False) + self.metrics(shared=True):
            inner_dims = layout.inner_dimensions(self.arrays[metric], self.factors)
            for keys, start, values in self._windows(metric):
                written = layout.is_written(values)
                if inner_dims:
                    written = np.array([self._is_whole(*row, inner_dims) for row in zip(keys, written, strict=True)])
                for row, trials in _trials_by_row(written, start):
                    known = holding(keys[row]).written
                    known[metric] = known.get(metric, NO_TRIALS) | trials
        return held

    def _is_whole(self, key: ResultKey, written: Bools, inner_dims: Sequence[str]) -> Bools:
        """Tell which trials (trials,) of a key have all their values `written` (trials, *inner_dims)."""
        for filled in self.filled(key, inner_dims):
            part = written[:, : filled.stop] if isinstance(filled, range) else written.take(filled, 1)
            written = np.asarray(part.all(axis=1))
        return written

    def forget(self) -> None:
        """Let go of the records and of the survey, which are read anew when they are next needed."""
        for name in "records", "held":
            vars(self).pop(name, None)

    def trials_of(self, key: ResultKey) -> StoredTrials:
        return self.held.get(key) or StoredTrials.empty(key)

    def rows(self, name: str) -> Iterator[tuple[ResultKey, int, Array]]:
        """Yield a variable as (result key, first trial, values)."""
        for keys, start, values in self._windows(name):
            yield from zip(keys, itertools.repeat(start), values)

    def _windows(self, name: str) -> Iterator[tuple[list[ResultKey], int, Array]]:
        """Yield a few whole chunks of a variable at a time: their keys, first trial and values (keys, trials, ...)."""
        if name not in self.arrays:
            return
        array = self.arrays[name]
        axis = layout.dimensions(array).index(TRIAL)
        window = [*array.chunks[: axis + 1], *(max(size, 1) for size in array.shape[axis + 1 :])]
        for along in range(axis, -1, -1):
            chunks = -(-array.shape[along] // window[along])
            window[along] *= max(min(_WINDOW // math.prod(window), chunks), 1)
        for region in layout.tiles(array.shape, window):
            values = Chunks(array).read(region)
            keys = list(map(self.key, itertools.product(*region[:axis])))
            yield keys, region[axis].start, values.reshape(-1, *values.shape[axis:])


def _trials_by_row(masks: Bools, start: int) -> Iterator[tuple[int, TrialSet]]:
    """Yield each row of `masks` (rows, trials) that is true anywhere, with those trials, counted from `start`."""
    every, is_full = TrialSet.span(start, start + masks.shape[1]), np.asarray(masks.all(axis=1))
    for row in np.flatnonzero(masks.any(axis=1)).tolist():
        yield row, every if is_full[row] else TrialSet.where(masks[row], start)


@dataclass(frozen=True)
class ResultState:
    """This class counts the trials of one cell and method by their state.

    `lost` ones are among the `missing`: their status says done, but a value is not there.
    """

    key: ResultKey
    record: Record | None
    done: int
    failed: int
    excluded: int
    missing: int
    lost: int
    failures: dict[str, Failure]


@dataclass(frozen=True)
class StudyState:
    """This class tells how far a study has come. `damaged` names the variables without trials that lack something."""

    name: str
    task: str
    factors: list[str]
    scenario: str | None
    finished: bool
    keys: list[ResultState]
    damaged: list[str]
    shard: str | None = None

    @property
    def complete(self) -> bool:
        return self.finished and not self.damaged and not any(key.missing for key in self.keys)


def audit(address: StoreLocation, names: Collection[str] = ()) -> list[StudyState]:
    """Read every chunk of the store, or of the studies with these `names`."""
    groups = named(studies_of(address.open()), names)
    with address.explaining(InputError):
        return [_study_state(name, StoredStudy(group)) for name, group in groups.items()]


def _study_state(name: str, study: StoredStudy) -> StudyState:
    keys = sorted(study.records.keys() | study.held.keys(), key=study.index)
    attributes = study.attributes
    states = [result_state(key, study.trials_of(key), study.records.get(key)) for key in keys]
    scenario, finished = attributes.get("scenario"), attributes["finished"]
    return StudyState(
        name, attributes["task"], study.factors, scenario, finished, states, _damaged(study), attributes.get("shard")
    )


def result_state(key: ResultKey, stored: StoredTrials, record: Record | None) -> ResultState:
    """Count the `stored` trials of a result key against what its record asks for."""
    done = stored.done or NO_TRIALS
    # Without its record nothing says what a result is a result of.
    missing = stored.owed(record) - stored.excluded if record else done | stored.failed
    failures = record.failures if record else {}
    if stored.done is not None:  # The record of a trial that is being tried again outlasts its status.
        failures = {k: f if f.cause.metric else Failure(f.cause, f.trials & stored.failed) for k, f in failures.items()}
    return ResultState(
        key,
        record,
        done=(done - missing).count,
        failed=(stored.failed - missing).count,
        excluded=stored.excluded.count,
        missing=missing.count,
        lost=(missing & done).count,
        failures={kind: failure for kind, failure in failures.items() if failure.trials},
    )


def _damaged(study: StoredStudy) -> list[str]:
    if lost := sorted({*study.coordinates, "requested", *layout.RECORDS.values()} - study.arrays.keys()):
        return lost
    damaged = {
        dim
        for dim, levels in study.coordinates.items()
        if not np.array_equal(study.read(dim), layout.coordinate(levels))
    }
    tables = {
        name: study.read(name)
        for name in {"requested"}.union(*(r.constants for r in study.records.values()))
        if name in study.arrays
    }
    for key in study.records.keys() | study.held.keys():
        index = study.index(key)
        record = study.records.get(key)
        if record is None:
            if study.trials_of(key).extent:
                damaged.add(layout.RECORDS[key.estimator is None])
            continue
        if ResultKey(key.levels, None) not in study.records:
            damaged.add(layout.RECORDS[True])
        if tables["requested"][index[: len(study.factors)]] < record.requested:
            damaged.add("requested")
        for name in set(record.constants) & tables.keys():
            values = np.atleast_1d(tables[name][index])
            dims = layout.inner_dimensions(study.arrays[name], study.factors)
            if study.inner_labels.keys() & dims:
                intact = layout.is_written(values).any()
            elif values.dtype.kind == "f":
                intact = layout.is_written(values)[record.filled(dims)].all()
            else:
                intact = (values != "").any()
            if not intact:
                damaged.add(name)
    return sorted(damaged)
