"""A session is one run on one store: it locks it, refuses changed definitions, and computes what is missing."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property

from mcsim.core.trial_sets import TrialSet
from mcsim.engine.allocation import allocate, match_truths, missing_bytes, reopen_failed, work_unit
from mcsim.engine.changes import key_of, refuse, require_same_grid
from mcsim.engine.checks.findings import Report, Verdict
from mcsim.engine.checks.samples import cells_with_users_code
from mcsim.engine.checks.verifier import LEAST_SECONDS, Verifier, refusal
from mcsim.engine.clusters.connection import ClusterConfig, connect
from mcsim.engine.comparison import Comparison
from mcsim.engine.dispatch import Dispatcher
from mcsim.engine.errands import Errands, compile_first
from mcsim.engine.interrupts import deferred_interrupts
from mcsim.engine.planning import Backlog, CellGroup, Delivery, plan
from mcsim.engine.progress import Reporter
from mcsim.engine.provenance import former_plugins, provenance
from mcsim.engine.recording import record_result
from mcsim.engine.renaming import rename_relabelled
from mcsim.engine.rng_drift import redrawn_differently
from mcsim.runtime.results import WorkResult
from mcsim.runtime.work_units import WorkUnit
from mcsim.scenario import Scenario, Study
from mcsim.store import ResultKey, StoreLocation, StoreWriter, StudyWriter

_SAVE_EVERY = 1.5  # Seconds
_SAVE_EVERY_ON_S3 = 30.0  # Each save uploads every chunk that is still filling, and a bucket may keep each version.
_MOST_NOTICES = 10
_MANY_GROUPS = 4000  # The Python alone of so many cell groups takes seconds.
_THOROUGH_SECONDS = 2.0  # For computing stored trials again, where the code is not quite what it was.


class Session:
    """A session completes the rounds that the designs ask for. It starts the cluster only when there is work for it."""

    def __init__(self, store: StoreWriter, where: ClusterConfig, reporter: Reporter, stack: ExitStack) -> None:
        self._store, self._where, self._reporter, self._stack = store, where, reporter, stack
        self._interrupts = stack.enter_context(deferred_interrupts())
        self._saved = time.monotonic()
        self._save_every = _SAVE_EVERY_ON_S3 if store.address.remote else _SAVE_EVERY
        self._notices: Counter[tuple[str, str]] = Counter()
        self._studies: dict[str, StudyWriter] = {}
        self._retried: dict[str, dict[ResultKey, TrialSet]] = {}
        self._verifier = Verifier(store, self._studies, lambda: self._dispatcher)

    @classmethod
    @contextmanager
    def opened(cls, address: StoreLocation, where: ClusterConfig, reporter: Reporter) -> Iterator["Session"]:
        with StoreWriter.opened(address) as store, ExitStack() as stack:
            session = cls(store, where, reporter, stack)
            yield session
            session._report_notices()

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        # Reaching for a scheduler can take long, and unlike submitting jobs can be broken off anywhere.
        with nullcontext() if self._where.cluster else self._interrupts.at_once():
            connection = self._stack.enter_context(connect(self._where, self._reporter.notice))
        dispatcher = Dispatcher(connection, self._where.wait, self._reporter)
        self._stack.callback(dispatcher.close)
        return dispatcher

    def begin(
        self, scenario: Scenario, command: Sequence[str], *, redo: bool, keep: bool, retry_failed: bool
    ) -> Scenario:
        """Compare every study with the store before changing anything in it, and return the scenario to complete."""
        comparisons, plugins = {}, former_plugins(self._store.attributes)
        for study in scenario.studies:
            if stored := self._store.existing(study.name):
                self._studies[study.name] = stored
                require_same_grid(study, stored)
                for notice in rename_relabelled(study, stored):
                    self._reporter.notice(notice)
                comparisons[study.name] = Comparison(study, stored, plugins, keep=keep)
        self._refuse_changes(comparisons, redo=redo)
        compile_first(scenario.studies, self._run)
        report = self._examine_stored(comparisons, keep=keep)
        self._refuse_changes(comparisons, redo=redo)
        for name, comparison in comparisons.items():
            changes = comparison.changes
            changes += redrawn_differently(comparison.study, self._studies[name], changes, retry_failed, self._run)
        self._refuse_changes(comparisons, redo=redo)
        replaced = {name: {change.key for change in comparison.changes} for name, comparison in comparisons.items()}
        if aside := self._store.set_aside(replaced):
            self._reporter.notice(f"The results of {aside[1]:,} trials are set aside in {aside[0]}")
        kept = [
            f"{name}: {what}" for name, comparison in comparisons.items() for what in dict.fromkeys(comparison.kept)
        ]
        for what in kept:
            self._reporter.notice(f"Keeping the stored results of {what}")
        self._store.annotate(provenance(self._store.attributes, scenario, command, kept))
        for study in scenario.studies:
            self._studies[study.name] = stored = self._store.study(study.name, study.task, list(study.factors))
            stored.annotate(scenario=scenario.path, shard=str(study.shard) if study.shard else None)
            stored.annotate(about=study.about, as_written=study.as_written)
            if study.name in comparisons:
                comparisons[study.name].accept(report)
            if retry_failed:
                self._retried[study.name] = {}
        studies = [comparisons[study.name].study if study.name in comparisons else study for study in scenario.studies]
        return replace(scenario, studies=studies)

    def _refuse_changes(self, comparisons: Mapping[str, Comparison], *, redo: bool) -> None:
        held = {
            name: [change for change in comparison.changes if self._studies[name].trials_of(change.key).extent]
            for name, comparison in comparisons.items()
        }
        if any(held.values()) and not redo:
            raise refuse(held, {name: stored.factors for name, stored in self._studies.items()})

    def _examine_stored(self, comparisons: Mapping[str, Comparison], *, keep: bool) -> Report | None:
        """Compute some stored trials of users' code again, and compare its inputs with the recorded ones."""
        own = [comparison for comparison in comparisons.values() if next(cells_with_users_code(comparison.study), None)]
        samples = [sample for comparison in own for sample in comparison.samples()]
        if not samples and not any(comparison.has_inputs or comparison.has_successors for comparison in own):
            return None
        seconds = _THOROUGH_SECONDS if any(comparison.has_successors for comparison in own) or keep else LEAST_SECONDS
        studies = [comparison.study for comparison in own]
        report = self._verifier.examine(studies, samples, seconds, self._idle, strict=keep)
        if dependent := [finding for finding in report.findings if finding.verdict is Verdict.DEPENDENT]:
            if keep:  # The edit may be to blame, and the stored results sound.
                raise refusal(dependent)
            self._verifier.reject(dependent)
        for comparison in own:
            comparison.judge(report)
        return report

    def complete(self, studies: Sequence[Study]) -> None:
        """Compute all that these studies ask for and the store lacks, and check it."""
        for study in studies:
            if study.name in self._retried:
                reopen_failed(study, self._studies[study.name], self._retried[study.name])
        self._store.require_room(sum(missing_bytes(study, self._studies[study.name]) for study in studies))
        self._start_processes(studies)
        for study in studies:
            with study.plugins.active():  # Exact metrics are worked out here.
                allocate(study, self._studies[study.name])
        may_lack = True
        while True:
            for study in studies:
                match_truths(study, self._studies[study.name])
            if not may_lack:
                break
            groups = [group for study in studies for group in plan(study, self._studies[study.name])]
            if not (backlog := Backlog(groups, self._record)).total:
                break
            self._note_state(studies)
            may_lack = any(map(self._may_learn_late, studies))
            self._compute(backlog, groups)
            may_lack |= backlog.share < 1
        self._verifier.finish([study for study in studies if not study.provisional], self._idle)
        self._note_state(studies)

    def _may_learn_late(self, study: Study) -> bool:
        """Tell whether new trials may return a metric that the trials which are stored already then lack."""
        return study.open_metrics and any(held.extent for held in self._studies[study.name].held.values())

    def _idle(self) -> None:
        self._interrupts.check()
        self._reporter.idle()

    def _start_processes(self, studies: Sequence[Study]) -> None:
        """Have the workers' processes start now if many cells are new, while those are allocated and planned.

        One trial of built-ins loads their kernels. Users' code is only loaded, and is not run an extra time.
        """
        for study in studies:
            stored = self._studies[study.name]
            new = {
                cell.config.key: (cell.config, cell.methods.values())
                for cell in study.cells
                if cell.config and key_of(stored, cell, None) not in stored.records
            }
            if len(new) > _MANY_GROUPS:
                unit = work_unit(study, *next(iter(new.values())), TrialSet.span(0, 1))
                self._dispatcher.start_processes(unit if unit.trusted else replace(unit, stop=0))
                return

    def _note_state(self, studies: Sequence[Study]) -> None:
        """Note which studies are finished: those that are owed no trial, and whose new ones have been checked."""
        for study in studies:
            stored = self._studies[study.name]
            owed = (
                stored.trials_of(key).owed(record) - stored.trials_of(key).excluded
                for key, record in stored.records.items()
            )
            stored.annotate(finished=not (any(owed) or study.provisional or self._verifier.awaits(study)))
        self._store.flush()

    def _compute(self, backlog: Backlog, groups: Sequence[CellGroup]) -> None:
        def tick() -> None:
            self._reporter.update(backlog.share)
            self._store.spill()
            if self._store.full or time.monotonic() > self._saved + self._save_every:
                self._store.flush()
                self._saved = time.monotonic()
            self._interrupts.check()
            self._verifier.tick(backlog.share, self._interrupts.check)

        self._interrupts.check()
        labels: dict[str, set[str | None]] = {}
        for group in groups:
            keys = (key for missing in group.missing.values() for key in missing.lacking)
            labels.setdefault(group.study.name, set()).update(key.estimator for key in keys)
        for study in {group.study.name: group.study for group in groups}.values():
            self._verifier.expect(study, labels[study.name])
        dispatcher = self._dispatcher
        with self._reporter.running(_trials(groups)):
            try:
                dispatcher.drain(backlog, tick, many_cells=len(groups) > _MANY_GROUPS)
            except BaseException:
                with suppress(OSError):  # The disk may be what failed.
                    self._store.flush()
                raise
            self._store.flush()

    def _record(self, group: CellGroup, result: WorkResult, deliveries: list[Delivery]) -> None:
        self._notices.update(record_result(self._studies[group.study.name], group, result, deliveries))

    def _report_notices(self) -> None:
        for (before, after), count in self._notices.most_common(_MOST_NOTICES):
            self._reporter.notice(f"{before} {count:,} {after}")

    def stored(self, study: Study) -> StudyWriter:
        return self._studies[study.name]

    def _run(self, units: Mapping[str, WorkUnit]) -> dict[str, WorkResult]:
        errands = Errands(units)
        self._dispatcher.drain(errands, self._interrupts.check)
        return errands.results


def _trials(groups: Sequence[CellGroup]) -> int:
    """Return the trials to run, counting each cell's once whatever its number of methods."""
    cells: dict[object, int] = {}
    for group in groups:
        for missing in (missing for missing in group.missing.values() if missing.unsent):
            for key, trials in missing.lacking.items():
                cells[group.study.name, key.levels] = max(cells.get((group.study.name, key.levels), 0), trials.count)
    return sum(cells.values())
