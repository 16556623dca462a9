"""This module decides when a run checks its users' code, and what becomes of the results that fail."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial

from mcsim.core.errors import InputError
from mcsim.core.tracebacks import is_in_r
from mcsim.engine.checks.findings import CellSample, Examination, Finding, Report, Verdict
from mcsim.engine.checks.samples import InStore, cell_request, cells_with_users_code, samples_of
from mcsim.engine.dispatch import Dispatcher
from mcsim.engine.inputs import known_inputs, known_libraries, record_inputs, record_libraries
from mcsim.scenario import Study
from mcsim.store import ResultKey, StoreWriter, StudyWriter

LEAST_SECONDS = 0.3
"""Even in a short run, this long is spent on computing trials again."""
_SHARE = 0.01  # Of the time so far, for one check. The times between checks grow fourfold.
_FIRST_CHECK = 5.0  # Seconds into a run, so that a long one is stopped early.
_SLOW_STRIDE = 0.5  # Seconds
_MOST_SHOWN = 8
_DIFFERENT = (
    "gives other values in a fresh process: {evidence}. It depends on something outside its trial, such as many "
    "earlier calls, what another method left behind, or a library or variable that differs between workers"
)


class Verifier:
    """A verifier checks the results of one run: beside the other trials while it lasts, and at its end."""

    def __init__(
        self, store: StoreWriter, stored: Mapping[str, StudyWriter], dispatcher: Callable[[], Dispatcher]
    ) -> None:
        self._store, self._stored, self._dispatcher = store, stored, dispatcher
        self._began = time.monotonic()
        self._due = _FIRST_CHECK
        self._new: dict[str, tuple[Study, set[str | None]]] = {}
        self._seconds: dict[tuple[str, str | None], list[float]] = {}
        self._held_before: dict[str, set[ResultKey]] = {}
        self._running: tuple[Future[Report], Examination] | None = None

    def expect(self, study: Study, labels: Iterable[str | None]) -> None:
        """Note that the study is about to get results with these labels."""
        stored = self._stored[study.name]
        self._held_before.setdefault(study.name, {key for key, held in stored.held.items() if held.extent})
        if next(cells_with_users_code(study), None):
            self._new[study.name] = study, self._new.get(study.name, (study, set()))[1].union(labels)

    def awaits(self, study: Study) -> bool:
        """Tell whether the study has results that `finish` must check."""
        return study.name in self._new

    def tick(self, share: float, interrupted: Callable[[], None]) -> None:
        """Start a check if one is due, and act on one that has ended. `interrupted` may raise while it waits.

        None starts if the `share` of the work that is done shows that the last check is near.
        """
        if self._running and self._running[0].done():
            if findings := self._collect(interrupted):
                self._start(list(self._new))  # The run stops, so whatever has come in since is checked too.
                self.reject(findings + self._collect(interrupted))
        elif not self._running and self._new and self._elapsed > self._due and not self._ends_soon(share):
            self._start(list(self._new))

    def _ends_soon(self, share: float) -> bool:
        return self._elapsed * (1 - share) < _FIRST_CHECK * share

    def finish(self, studies: Sequence[Study], interrupted: Callable[[], None]) -> None:
        """Check these studies' new results."""
        findings = self._collect(interrupted)
        names = [study.name for study in studies if study.name in self._new]
        self._start(names)
        self.reject(findings + self._collect(interrupted))
        for name in names:
            del self._new[name]

    def examine(
        self,
        studies: Sequence[Study],
        samples: list[CellSample],
        seconds: float,
        tick: Callable[[], None],
        *,
        strict: bool,
    ) -> Report:
        """Check samples of what earlier runs stored, and return the report without acting on it."""
        examination = self._examination(studies, samples, seconds, strict=strict)
        report = self._dispatcher().await_report(self._dispatcher().examine(examination), examination, tick)
        self._seconds |= report.seconds
        self._began = time.monotonic()
        return report

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def _examination(
        self, studies: Sequence[Study], samples: list[CellSample], seconds: float, *, strict: bool = False
    ) -> Examination:
        request = samples[0].request if samples else cell_request(studies[0], *next(cells_with_users_code(studies[0])))
        known = {study.name: known_inputs(self._stored[study.name]) for study in studies}
        libraries = {study.name: known_libraries(self._stored[study.name]) for study in studies}
        return Examination(request, samples, seconds, known, libraries, strict)

    def _is_due(self, study: str, label: str | None) -> bool:
        """Tell whether to check a label. A slow method that has passed waits until the run has lasted far longer."""
        seconds = self._seconds.get((study, label), [])
        return len(seconds) < 2 or min(seconds) < max(_SLOW_STRIDE, _SHARE * self._elapsed)

    def _start(self, names: Collection[str]) -> None:
        self._store.flush()
        chosen = [(self._new[name][0], set(filter(partial(self._is_due, name), self._new[name][1]))) for name in names]
        samples = [
            sample
            for study, labels in chosen
            for sample in samples_of(study, InStore(study, self._stored[study.name]), labels)
        ]
        self._due = 2 * self._elapsed
        if samples:
            seconds = max(LEAST_SECONDS, _SHARE * self._elapsed)
            examination = self._examination([study for study, _ in chosen], samples, seconds)
            self._running = self._dispatcher().examine(examination), examination

    def _collect(self, interrupted: Callable[[], None]) -> list[Finding]:
        """Wait for the check that is running, if one is, and return what it has found against users' code."""
        if not self._running:
            return []
        (future, examination), self._running = self._running, None
        report = self._dispatcher().await_report(future, examination, interrupted)
        self._seconds |= report.seconds
        self._due = 4 * self._elapsed
        for name in examination.known:
            record_inputs(self._stored[name], report.inventory.seen)  # A file that changed explains a difference.
            record_libraries(self._stored[name], report.inventory.libraries)
            note_unrepeatable(report, name, self._stored[name])
        return [finding for finding in report.findings if finding.verdict is not Verdict.UNREPEATABLE]

    def reject(self, findings: Sequence[Finding]) -> None:
        """Take the results that these findings bear on out of the store, and stop the run."""
        if not findings:
            return
        keys: dict[str, set[ResultKey]] = {}
        for finding in findings:
            keys.setdefault(finding.study, set()).update(keys_under(finding, self._stored[finding.study]))
        earlier = {name: found & self._held_before.get(name, found) for name, found in keys.items()}
        aside = self._store.set_aside(earlier)
        for name, found in keys.items():
            self._stored[name].annotate(finished=False)
            self._stored[name].clear(list(found))
        self._store.flush()
        fate = "Their results are not kept."
        if aside:
            fate = f"Their results do not count: the {aside[1]:,} that were stored are now in {aside[0]}."
        raise refusal(findings, fate)


def note_unrepeatable(report: Report, study: str, stored: StudyWriter) -> None:
    """Mark a study's results that cannot be repeated, for the tables to say so."""
    for finding in report.findings:
        if finding.verdict is Verdict.UNREPEATABLE and finding.study == study:
            for key in keys_under(finding, stored):
                record = stored.records[key]
                record.unrepeatable = sorted({*record.unrepeatable, finding.title})
                if key.estimator == finding.label:
                    record.varying = sorted({*record.varying, finding.metric})
                stored.touch(key)


def keys_under(finding: Finding, stored: StudyWriter) -> list[ResultKey]:
    """Return the result keys that a finding bears on. Only some cells were tried, so it stands for all."""
    return [key for key in stored.records if finding.of_data or key.estimator == finding.label]


def refusal(findings: Sequence[Finding], fate: str = "") -> InputError:
    """Return the error that names each function once, with the evidence and the remedy."""
    lines: dict[tuple[str, str], str] = {}
    for finding in findings:
        problem = (
            finding.evidence if finding.verdict is Verdict.DEPENDENT else _DIFFERENT.format(evidence=finding.evidence)
        )
        place = ", ".join(filter(None, [f"study {finding.study}", finding.cell]))
        where = f"{finding.where}: " if finding.where else ""
        lines.setdefault((finding.study, finding.title), f"  {where}the {finding.title} ({place}) {problem}.")
    shown = list(lines.values())[:_MOST_SHOWN]
    if len(lines) > _MOST_SHOWN:
        shown.append(f"  and {len(lines) - _MOST_SHOWN} more")
    kind, _, name = findings[0].title.partition(" ")
    opting_out = f'attr({name}, "verify") <- FALSE' if is_in_r(findings[0].where) else f"@mcsim.{kind}(verify=False)"
    remedy = f"A function that is meant to be so can opt out, as in {opting_out}. The tables then say so."
    return InputError(
        "\n".join(["these functions do not give independent trials:", *shown, f"{fate} {remedy}".strip()])
    )
