"""What a method gives."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mcsim.arrays import Floats, Ints
from mcsim.estimators.smoothers.family import Fits


@dataclass(frozen=True)
class Estimate:
    """The `fitted` signal (trials, n), each member's weight in it (trials, K), and for a selection its position.

    From a single vector of observations they have no axis of trials. `risk_estimate()` is Stein's unbiased estimate of
    E‖f̂ − f‖²/n, for a method that has one.
    """

    fitted: Floats
    weights: Floats | None = None
    selected: Ints | None = None
    risk_estimate: Callable[[], Floats] | None = field(default=None, repr=False)


def estimate_of(
    fits: Fits, fitted: Floats, weights: Floats, selected: Ints | None = None, risk: Callable[[], Floats] | None = None
) -> Estimate:
    """The estimate in the shape in which y was given."""
    if not fits.single:
        return Estimate(fitted, weights, selected, risk)
    return Estimate(fitted[0], weights[0], None if selected is None else selected[0], risk and (lambda: risk()[0]))
