"""This module has the text that `run` and `check` print."""

import gc
import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from importlib import import_module

import click
import numpy as np
from dask.system import CPU_COUNT

from mcsim.analysis.labels import printable
from mcsim.components import Spec
from mcsim.core.errors import RunError
from mcsim.data.files import DataFile, DataTable, listed, read_table
from mcsim.designs.dry_run import DryRunReport, check
from mcsim.designs.running import Finished, execute
from mcsim.engine.clusters.connection import ClusterConfig
from mcsim.engine.progress import Reporter
from mcsim.scenario import Cell, Study
from mcsim.scenario.model import in_units, stored_bytes
from mcsim.scenario.shards import Shard

_HOW_TO_CONTINUE = "What is stored is kept. Run the same command again to continue."
_FOR_TABLES = "mcsim.reporting.tables", "scipy.special"
_FIRST_ROWS = 3
_OVERHEAD = 100e-6  # Seconds for a trial of a method, below which calls and small arrays take most of the time.
_WORTH_A_HINT = 30  # Seconds for a study.


def print_run(
    scenario: str,
    out: str | None,
    studies: Collection[str],
    trials: str | None,
    where: ClusterConfig,
    command: Sequence[str],
    shard: str | None,
    **flags: bool,
) -> None:
    """Run a scenario and print its tables, or say how to continue if the run is cut short.

    `flags` are `redo`, `keep` and `retry_failed`.
    """
    part = None if shard is None else Shard.read(shard)
    reporter = _CommandReporter(later=() if part else _FOR_TABLES)
    try:
        with closing(reporter):
            finished = execute(scenario, out, studies, trials, where, reporter, command, shard=part, **flags)
    except RunError as error:
        raise RunError(f"{error}\n{_HOW_TO_CONTINUE}") from None
    except KeyboardInterrupt:
        raise KeyboardInterrupt(_HOW_TO_CONTINUE) from None
    if part:
        reporter.notice(f"Shard {part} is in {finished.address}. `mcsim merge` joins it with the others")
    else:
        reporter.notice(f"Results are in {finished.address}")
        click.echo(_run_tables(finished), nl=False)
    if finished.error:
        raise finished.error


class _CommandReporter(Reporter):
    """This reporter has the process to itself, and suits the garbage collector and the imports to the run's stage.

    Garbage is looked for from the first trials on, since a long run leaves some. Nearly all that a run imports, reads
    and plans before them lives to its end. The modules that are needed `later` are imported while the run is idle.
    """

    def __init__(self, later: Iterable[str]) -> None:
        super().__init__()
        self._later = iter(later)
        self._thresholds = gc.get_threshold()
        gc.disable()

    def update(self, share: float) -> None:
        if not gc.isenabled():
            gc.freeze()
            gc.set_threshold(5000, 200, 10)
            gc.enable()
        super().update(share)

    def idle(self) -> None:
        for module in self._later:
            import_module(module)

    def close(self) -> None:
        """Leave the garbage collector as it was."""
        gc.freeze()
        gc.set_threshold(*self._thresholds)
        gc.enable()


def print_check(scenario: str, studies: Collection[str], trials: str | None) -> None:
    """Print the dry run of each study, and raise RunError if a method never worked in some cell."""
    broken = []
    for report in check(scenario, studies, trials):
        click.echo(_dry_run_text(report))
        broken += [f"{label} in {report.study.name}" for label in sorted(report.broken)]
    if broken:
        raise RunError(f"these methods raised an error in every trial that was tried of a cell: {', '.join(broken)}")


def _run_tables(finished: Finished) -> str:
    """Return the tables of just what the scenario asks for, in its order.

    Only they need xarray and pandas, so a shard, a check or a scenario with a mistake does not wait for those.
    """
    from mcsim.analysis.opening import stored_views
    from mcsim.designs.requested_view import asked
    from mcsim.reporting.tables import summary_tables

    studies = finished.scenario.studies
    stored = {view.name: view for view in stored_views(finished.address, [study.name for study in studies])}
    tables = []
    for study in studies:
        control = next((target.control for cell in study.cells for target in cell.precision if target.control), None)
        tables.append(summary_tables([asked(study, stored[study.name])], "text", control=control))
    return "\n".join(filter(None, tables))


def _dry_run_text(report: DryRunReport) -> str:
    """Return what `check` says of one study."""
    study = report.study
    cells = [cell for cell in study.cells if cell.config]
    trials = sum(cell.trials for cell in cells)
    seconds = float(np.mean(report.seconds)) * len(cells)
    size = max(stored_bytes(study), int(np.mean(report.sizes)) * len(cells))
    further = ", and more to reach its precision" if any(cell.precision for cell in cells) else ""
    count = len(cells)
    if study.interval:
        goals = {(*cell.levels.values(),)[:-1]: cell.goals.values() for cell in cells}
        count, trials = len(goals), sum(max(goal.target.max_trials for goal in own) for own in goals.values())
        further = f" of each method at most, to solve for {study.interval.variable}"
    lines = [
        f"{study.name}: {count:,} cell(s), {len(study.estimators)} method(s), {trials:,} trials{further}",
        f"  Time: about {_duration(seconds)} on one core, and {_duration(seconds / CPU_COUNT)} on this machine's "
        f"{CPU_COUNT} (from {len(report.seconds)} cell(s))",
        f"  Store: about {in_units(size)}",
        *_describe_files(study),
        *(f"  Cannot be repeated: {title} has randomness of its own" for title in report.unrepeatable),
    ]
    own = [part.component for cell in cells for part in _specs_of(cell) if not part.component.trusted]
    is_plain = any(not part.batched for part in own if part.kind in ("generator", "step", "method"))
    if is_plain and seconds > _WORTH_A_HINT and seconds / trials < _OVERHEAD * len(study.estimators):
        lines.append("  Most of that time is Python's overhead for each call. compiled=True or batched=True would help")
    for (label, _), (cell, cause) in report.failures.items():
        lines.append(f"  {label} failed{f' at {cell.label}' if cell.levels else ''}: {cause.error}")
        if cause.bug:
            lines += [f"    {line}" for line in cause.traceback.splitlines()]
    return "\n".join(map(printable, lines))


def _specs_of(cell: Cell) -> list[Spec]:
    assert cell.config
    return [part for spec in (cell.config.spec, *cell.methods.values()) for part in spec.walk()]


def _duration(seconds: float) -> str:
    units = [(86400 * 2, 86400, "days"), (5400, 3600, "hours"), (90, 60, "minutes"), (0, 1, "s")]
    size, unit = next((size, unit) for least, size, unit in units if seconds >= least)
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


def _describe_files(study: Study) -> list[str]:
    """Return lines on how each data file was read. A file that is read in the same way twice is described once."""
    described: dict[tuple[object, ...], list[str]] = {}
    for cell in study.cells:
        if cell.config is None:
            continue
        for spec in (inner for outer in (cell.config.spec, *cell.methods.values()) for inner in outer.walk()):
            for file in spec.arguments.values():
                if isinstance(file, DataFile):
                    options = {name: spec.arguments.get(name) for name in file.options}
                    if (key := (file.name, *options.values())) not in described:
                        described[key] = _describe(read_table(file, **options))
    return [line for lines in dict.fromkeys(map(tuple, described.values())) for line in lines]


def _describe(table: DataTable) -> list[str]:
    sheet = table.sheet
    facts = [f"{len(table.values):,} row(s)", f"{len(table.names):,} column(s)"]
    if sheet.header_line:
        facts.append(f"header on line {sheet.header_line}")
    elif not sheet.has_header:
        facts.append("no header")
    if sheet.separator:
        facts.append(f"separator {sheet.separator}" if sheet.separator.isalpha() else f'separator "{sheet.separator}"')
        facts.append(f'decimal mark "{sheet.decimal}"')
    lines = [f"  File {table.name}: {', '.join(facts)}"]
    for position, name in enumerate(table.names[:10]):
        pairs = zip(table.values[:_FIRST_ROWS, position], sheet.frame.iloc[:_FIRST_ROWS, position], strict=True)
        first = [repr(str(cell)[:20]) if math.isnan(value) else f"{value:.10g}" for value, cell in pairs]
        if len(table.values) > _FIRST_ROWS:
            first.append("...")
        lines.append(f"    {name}: {', '.join(first)}")
    if len(table.names) > 10:
        lines.append(f"    and {listed(table.names[10:])}")
    return lines
