"""Figures. Each function returns a matplotlib Figure, and uses neither pyplot nor a screen."""

from mcsim.analysis.figures.grids import plot_coverage, plot_distributions, plot_nested_loop, plot_statistic
from mcsim.analysis.figures.models import plot_delta, plot_penalties, plot_selection
from mcsim.analysis.figures.style import save
from mcsim.analysis.figures.trial import plot_trial

__all__ = [
    "plot_coverage",
    "plot_delta",
    "plot_distributions",
    "plot_nested_loop",
    "plot_penalties",
    "plot_selection",
    "plot_statistic",
    "plot_trial",
    "save",
]
