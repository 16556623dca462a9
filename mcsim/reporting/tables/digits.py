"""This module writes the figures of a table's column with one number of decimals."""

import math
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

import numpy as np

from mcsim.analysis.measuring import Estimates
from mcsim.reporting.tables.style import Style
from mcsim.reporting.tables.table import WITHOUT_EXPONENT, Number, digit_places, rounded

_SHARES = ("coverage", "bias_eliminated_coverage", "power", "size", "frequency")
_RELATIVE = ("relative_bias", "precision_gain")
_WIDEST_SPAN = 3  # Figures whose own decimals differ by more than this are too unlike to share them.


class Figure(NamedTuple):
    """A figure is an estimate before it is rounded. `quantity` names its metric and its statistic.

    It is `at_bound` if it is a share of 0 or 1, whose standard error of 0 would mislead. It `has_error` unless it
    is exact, or its standard error is unknown or lost in rounding. `alone` is the decimals that it would have if it
    were rounded alone, or None if it is not finite or has a power of ten.
    """

    value: float
    mcse: float
    quantity: tuple[str, str]
    exact: bool
    percent: bool
    at_bound: bool
    trials: int
    has_error: bool
    alone: int | None


@np.errstate(over="ignore")
def figures_of(estimates: Estimates, style: Style) -> list[Figure]:
    """Return the figures of some estimates, in per cent where the style asks for that."""
    quantity = (estimates.measure.metric, estimates.name)
    exact = estimates.measure.name == "exact"
    percent = in_percent(estimates, style)
    scale = 100 if percent else 1
    values, errors = estimates.value * scale, estimates.mcse * scale
    have_errors = (1e-13 * np.abs(values) < errors) & (errors < math.inf) & (not exact)
    at_bounds = np.isin(estimates.value, (0, 1)) & _is_share(estimates)
    columns = (column.tolist() for column in (values, errors, at_bounds, estimates.trials, have_errors))
    figures = []
    for value, mcse, at_bound, trials, has_error in zip(*columns, strict=True):
        alone = _decimals_by_error(value, mcse) if has_error else _decimals_without_error(value, mcse, exact=exact)
        figures.append(Figure(value, mcse, quantity, exact, percent, at_bound, trials, has_error, alone))
    return figures


def _decimals_by_error(value: float, mcse: float) -> int | None:
    first, last = digit_places(value, mcse)
    return max(-last, 0) if first in WITHOUT_EXPONENT else None


def _decimals_without_error(value: float, mcse: float, *, exact: bool) -> int | None:
    text = rounded(value, mcse, exact=exact).value
    return None if not math.isfinite(value) or "e" in text else len(text.partition(".")[2])


def in_percent(estimates: Estimates, style: Style) -> bool:
    """Tell whether estimates are printed in per cent. Shares, their differences and relative measures may be."""
    of_shares = estimates.measure.name in _SHARES and estimates.name.endswith("difference")
    return style.percent and (_is_share(estimates) or of_shares or estimates.name in _RELATIVE)


def _is_share(estimates: Estimates) -> bool:
    """Tell whether estimates are shares of trials. A mean of zeros and ones is known by its variance, p(1 - p)."""
    if estimates.name != "mean":
        return estimates.name in (*_SHARES, "win_rate")
    known = np.isfinite(estimates.mcse)
    mean = estimates.value[known]
    variance = estimates.mcse[known] ** 2 * (estimates.trials[known] - 1)
    return bool(known.any() and np.allclose(variance, mean * (1 - mean), rtol=1e-6, atol=0))


def decimals_of(figures: Sequence[Figure], style: Style) -> int | None:
    """Return the decimals of a column, or None if each of its figures is to keep its own.

    They are what most of its figures would have alone, and enough to show each error. Of several quantities the middle
    one decides, so that a very precise one does not give the others digits that mean nothing. A figure that is clearly
    not zero keeps two digits.
    """
    if style.digits is not None:
        return max(int(style.digits) - 2, 0) if figures[0].percent else int(style.digits)
    by_quantity: dict[tuple[str, str], list[Figure]] = {}
    own = []
    least = 0
    for figure in figures:
        if (decimals := figure.alone) is not None and not figure.at_bound:
            by_quantity.setdefault(figure.quantity, []).append(figure)
            own.append(decimals)
            if abs(figure.value) > 2 * figure.mcse:
                least = max(least, min(decimals, 1 - math.floor(math.log10(abs(figure.value)))))
    if not own:
        return _of_bounds(figures)
    if max(own) - min(own) > _WIDEST_SPAN:
        return None
    if len(by_quantity) == 1:
        least = max(least, median_high(own))
    return max(least, median_high(max(map(_needed_decimals, alike)) for alike in by_quantity.values()))


def _needed_decimals(figure: Figure) -> int:
    """Return the decimals that show the first digit of a figure's error, or all of a figure that has none."""
    if figure.has_error:
        return -math.floor(math.log10(figure.mcse))
    return figure.alone or 0


def _of_bounds(figures: Sequence[Figure]) -> int | None:
    """Return the decimals that would show one trial in a share of 0 or 1, or None if there is no such share."""
    trials = [figure.trials for figure in figures if figure.at_bound]
    if not trials:
        return None
    return max(math.floor(math.log10(max(*trials, 1))) - (2 if figures[0].percent else 0), 0)


def written(figure: Figure, decimals: int | None, style: Style) -> Number:
    """Write a figure with its column's decimals. A power of ten stays, unless the user has fixed the digits."""
    is_plain = math.isfinite(figure.value) and (style.digits is not None or figure.alone is not None)
    if decimals is None or not is_plain:
        value, error = rounded(figure.value, figure.mcse, exact=figure.exact)
    else:
        value = f"{figure.value:z.{decimals}f}"
        if not figure.has_error:
            error = rounded(figure.value, figure.mcse, exact=figure.exact).error
        elif float(error := f"{figure.mcse:.{decimals}f}") == 0:
            error = f"<{10.0**-decimals:.{decimals}f}"
    if figure.at_bound or style.mcse == "none" or not error:
        return Number(value, "")
    return Number(value, f"({error})" if style.mcse == "parentheses" else error)
