"""This module lays estimates out in the rows and columns of tables."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mcsim.analysis.cautions import SIGNS, Caution, cautions, in_words
from mcsim.analysis.comparing import Reference
from mcsim.analysis.marking import Marks, marks
from mcsim.analysis.measuring import Estimates
from mcsim.analysis.reasons import reasons
from mcsim.analysis.statistics import HIGHEST, LOWEST
from mcsim.analysis.view import INNER, View
from mcsim.core.arrays import Ints
from mcsim.reporting.tables.digits import Figure, decimals_of, figures_of, in_percent, written
from mcsim.reporting.tables.style import Style
from mcsim.reporting.tables.table import Entry, Labels, Number, Table

BEST_CHOICES = {"lowest": LOWEST, "highest": HIGHEST, "none": None}
OTHER_DIMENSIONS = ("estimator", "model", "metric", "statistic")

_MOST_PANELS = 12
_MOST_ROWS = 30
_FEW_COLUMNS = 4
_ERROR_NOTES = {
    "plus-minus": "± one Monte Carlo standard error.",
    "parentheses": "Monte Carlo standard errors are in parentheses.",
    "none": "",
}
_BOUND_NOTE = "A share of none or all of N trials has no standard error, and is within 3/N of the truth (95%)."

_Key = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """A layout names the dimensions of the rows and the columns. With both given, the others make separate tables.

    `best` says which mean, quantile or power is best, where the metric's name does not.
    """

    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    best: str | None = None
    style: Style = field(default_factory=Style)

    def places(self, name: str) -> bool:
        """Tell whether the user has put a dimension in the rows or the columns."""
        return name in (*self.rows, *self.columns)

    def ideal(self, estimates: Estimates) -> float | None:
        """Return the value that the best estimate is nearest to, or None if none is to be marked."""
        if estimates.name != estimates.measure.name or self.best == "none":
            return None
        return BEST_CHOICES[self.best] if self.best and estimates.measure.can_be_ranked else estimates.measure.ideal


class _Dimension(NamedTuple):
    """A dimension is something that a table can run along. `positions` has each estimate's place among `labels`.

    Labels that `stand_alone`, as those of methods do, need no heading before them.
    """

    heading: str
    labels: list[str]
    positions: Ints
    stand_alone: bool = False


class _Shown(NamedTuple):
    """A shown estimate is a table's entry before rounding, with what the table's notes must say of it."""

    figure: Figure
    spread: Figure | None
    mark: int
    signs: str
    trials: int
    failed: int
    uneven: bool
    cautions: tuple[Caution, ...]
    reason: str


def arrange(
    view: View,
    title: str,
    found: Sequence[Estimates],
    layout: Layout,
    notes: Sequence[str],
    spread: Estimates | None = None,
    reference: Reference | None = None,
) -> list[Table]:
    """Return tables of estimates that have the same axes. Each of `spread` goes under the estimate of its row."""
    dimensions = _dimensions(view, found, layout)
    if "statistic" not in dimensions and all(in_percent(one, layout.style) for one in found):
        title += " (%)"
    estimates = [estimate for one in found for estimate in _shown(view, one, layout, spread, reference)]
    sizes = {name: len(np.unique(dimension.positions)) for name, dimension in dimensions.items()}
    panels, rows, columns = ([dimensions[name] for name in names] for names in _placed(view, sizes, layout))
    keys = [_keys(part, len(estimates)) for part in (panels, rows, columns)]
    grouped: dict[tuple[int, ...], dict[tuple[tuple[int, ...], tuple[int, ...]], _Shown]] = {}
    for estimate, panel, row, column in zip(estimates, *keys, strict=True):
        grouped.setdefault(panel, {})[row, column] = estimate
    ideals = {layout.ideal(one) for one in found} - {None}
    best = _best(ideals.pop()) if len(ideals) == 1 else "Best"
    tables = []
    for panel, shown in sorted(grouped.items()):
        heading = ", ".join([title, *_labels(panels, panel, named=True)])
        entries = _entries(shown, [column is dimensions.get("estimator") for column in columns], layout.style)
        tables.append(_table(heading, rows, columns, shown, entries, notes, best, layout.style))
    return tables


def _best(ideal: float | None) -> str:
    return {LOWEST: "Lowest", HIGHEST: "Highest"}.get(ideal or 0) or f"Nearest to {ideal:g}"


def _dimensions(view: View, found: Sequence[Estimates], layout: Layout) -> dict[str, _Dimension]:
    style = layout.style
    indices = np.concatenate([estimates.indices for estimates in found])
    dimensions = {}
    for i, axis in enumerate(view.axes[:INNER]):
        labels = list(map(style.name, view.levels[axis]))
        if axis != "estimator":
            dimensions[axis] = _Dimension(style.name(axis), labels, indices[:, i])
        elif not found[0].shared:
            dimensions[axis] = _Dimension(style.name("method"), labels, indices[:, i], stand_alone=True)
    if found[0].per_model:
        heading, labels = view.model_labels(indices)
        # One label may have different positions in different cells' families. It is placed by its last.
        distinct = list(dict.fromkeys(labels[row] for row in np.argsort(-indices[:, INNER], kind="stable")))[::-1]
        places = {text: place for place, text in enumerate(distinct)}
        dimensions[view.axes[INNER]] = _Dimension(
            style.name(heading), list(map(style.name, distinct)), np.array([places[text] for text in labels])
        )
    metrics = [(one.measure.metric, style.metric(one.measure.metric)) for one in found]
    statistics = [(one.name, style.statistic(one.name) + (" (%)" if in_percent(one, style) else "")) for one in found]
    for name, named in ("metric", metrics), ("statistic", statistics):
        if len(set(named)) > 1 or layout.places(name):
            positions = np.repeat([named.index(pair) for pair in named], [len(one.indices) for one in found])
            dimensions[name] = _Dimension(style.name(name), [text for _, text in named], positions, stand_alone=True)
    return dimensions


def _placed(view: View, sizes: dict[str, int], layout: Layout) -> tuple[list[str], list[str], list[str]]:
    """Return the dimensions of the separate tables, of the rows and of the columns."""
    rows, columns = ([name for name in names if name in sizes] for names in (layout.rows, layout.columns))
    rest = [name for name in sizes if name not in rows + columns]
    if layout.rows and layout.columns:
        within = [name for name in rest if name not in view.factors]
        return [name for name in rest if name in view.factors], rows + within, columns
    if rows or columns:
        return [], rows or rest, columns or rest
    columns = [name for name in rest if name == "estimator"] or [
        name for name in rest if name not in (*view.factors, *view.inner)
    ]
    rows = [name for name in rest if name not in columns]
    # Many methods read better down the page, if something narrower can go across.
    if view.is_labelled and "statistic" in rows and sizes.get("estimator") == 1:  # One row a term.
        rows, columns = columns + rows[:-1], ["statistic"]
    elif columns and sizes[columns[0]] > _FEW_COLUMNS and (not rows or sizes[rows[-1]] <= _FEW_COLUMNS):
        rows, columns = rows[:-1] + columns, rows[-1:]
    panels = _panels(view, sizes, rows)
    return panels, [name for name in rows if name not in panels], columns


def _panels(view: View, sizes: dict[str, int], rows: list[str]) -> list[str]:
    """Return what a long table is split by: the statistic, so that its cells stay together, then the outer factors."""
    if math.prod(sizes[name] for name in rows) <= _MOST_ROWS:
        return []
    if "statistic" in rows:
        return ["statistic", *_panels(view, sizes, [name for name in rows if name != "statistic"])]
    outer = [name for name in rows[:-2] if name in view.factors]
    return outer if math.prod(sizes[name] for name in outer) <= _MOST_PANELS else []


def _shown(
    view: View, estimates: Estimates, layout: Layout, spread: Estimates | None, reference: Reference | None
) -> list[_Shown]:
    ideal = layout.ideal(estimates)
    marked = Marks.none(len(estimates.indices)) if ideal is None else marks(view, estimates, ideal)
    figures = figures_of(estimates, layout.style)
    spreads = figures_of(spread, layout.style) if spread else []
    columns = (column.tolist() for column in (marked.marks, marked.uneven, estimates.trials, estimates.failed))
    why = reasons(view, estimates).tolist()
    found = []
    for row, (mark, uneven, trials, failed, own) in enumerate(
        zip(*columns, cautions(view, estimates, reference), strict=True)
    ):
        signs = "".join(SIGNS.get(caution.kind, "") for caution in own) if own else ""
        below = spreads[row] if spreads and trials else None
        found.append(_Shown(figures[row], below, mark, signs, trials, failed, uneven, own, why[row]))
    return found


def _entries(
    shown: dict[tuple[_Key, _Key], _Shown], is_method: Sequence[bool], style: Style
) -> dict[tuple[_Key, _Key], Entry]:
    """Round a table's estimates, given by row and column. `is_method` tells which line of the head has the methods.

    Columns that differ only in their method have the same decimals. Percentages have their own.
    """
    groups: dict[tuple[_Key, bool], dict[tuple[_Key, _Key], _Shown]] = {}
    others = {
        column: tuple(position for position, method in zip(column, is_method, strict=True) if not method)
        for column in {column for _, column in shown}
    }
    for place, estimate in shown.items():
        groups.setdefault((others[place[1]], estimate.figure.percent), {})[place] = estimate
    entries = {}
    for group in groups.values():
        decimals = decimals_of([estimate.figure for estimate in group.values()], style)
        for place, estimate in group.items():
            spread = written(estimate.spread, decimals, style) if estimate.spread else None
            number = Number(estimate.reason, "") if estimate.reason else written(estimate.figure, decimals, style)
            entries[place] = Entry(number, estimate.mark, spread, signs=estimate.signs)
    return entries


def _keys(dimensions: Sequence[_Dimension], count: int) -> list[tuple[int, ...]]:
    return list(zip(*(dimension.positions.tolist() for dimension in dimensions), strict=True)) or [()] * count


def _labels(dimensions: Sequence[_Dimension], key: tuple[int, ...], *, named: bool) -> Labels:
    """Return the labels of one row, column or table. With `named`, a level comes after its factor's name."""
    return tuple(
        f"{heading} = {labels[i]}" if named and not stand_alone else labels[i]
        for (heading, labels, _, stand_alone), i in zip(dimensions, key, strict=True)
    )


def _table(
    title: str,
    rows: Sequence[_Dimension],
    columns: Sequence[_Dimension],
    estimates: dict[tuple[tuple[int, ...], tuple[int, ...]], _Shown],
    rounded: dict[tuple[_Key, _Key], Entry],
    notes: Sequence[str],
    best: str,
    style: Style,
) -> Table:
    """Build one table.

    The usual number of trials goes in a note. Any other goes beside its row's labels, or under its estimate.
    """
    row_keys, column_keys = (sorted({key[side] for key in estimates}) for side in (0, 1))
    # A reason that stands in place of a figure says why no trial counts.
    counted = [one for one in estimates.values() if one.trials or one.failed or not one.reason]
    counts = Counter((estimate.trials, estimate.failed) for estimate in counted or estimates.values())
    usual = max(counts, key=lambda count: (not count[1], count[0] > 0, counts[count], count[0]))
    by_row = {(key[0], estimate.trials) for key, estimate in estimates.items()}
    failures = any(failed for _, failed in counts)
    beside = 2 * counts[usual] <= len(estimates) and len(by_row) == len(row_keys) and not failures
    own = {count: "" if beside or (count == usual and not count[1]) else _count(*count) for count in counts}
    rounded = rounded | {
        place: rounded[place]._replace(basis=basis)
        for place, estimate in estimates.items()
        if (basis := own.get((estimate.trials, estimate.failed)))
    }
    entries = [[rounded.get((row, column)) for column in column_keys] for row in row_keys]
    trials = dict(by_row)
    stubs = [_labels(rows, key, named=False) for key in row_keys]
    headings = tuple(dimension.heading for dimension in rows)
    if beside:
        stubs = [(*stub, f"{trials[key]:,}") for stub, key in zip(stubs, row_keys, strict=True)]
        headings += (style.name("trials"),)
    errors = _ERROR_NOTES[style.mcse]
    if all(estimate.figure.exact for estimate in estimates.values()):
        first = "Exact values, with no Monte Carlo error."
    elif beside or usual[1]:
        first = errors + (" No trial failed." if beside else " In brackets: trials that count.")
    else:
        unless = ", unless brackets give another number" if len(counts) > 1 else ""
        none = "" if failures else " None failed."
        each = "1 trial" if usual[0] == 1 else f"{usual[0]:,} trials"
        first = f"{errors} {each} each{unless}.{none}"
    if errors and any(estimate.figure.at_bound for estimate in estimates.values()):
        notes = [_BOUND_NOTE, *notes]
    if len(estimates) < len(row_keys) * len(column_keys):
        notes = ["Blank: not run, or not returned.", *notes]
    heads = [_labels(columns, key, named=True) or (style.name("value"),) for key in column_keys]
    warnings = in_words(caution for estimate in estimates.values() for caution in estimate.cautions)
    if any(estimate.uneven for estimate in estimates.values()):
        best += ", on the trials that the methods share"
    return Table(title, headings, stubs, heads, entries, [first.strip(), *notes, *warnings], best)


def _count(trials: int, failed: int) -> str:
    return f"[{trials:,}; {failed:,} failed]" if failed else f"[{trials:,}]"
