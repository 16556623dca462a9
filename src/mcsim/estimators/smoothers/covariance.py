"""The noise's covariance Σ."""

from dataclasses import dataclass

import numpy as np

from mcsim.arrays import Floats
from mcsim.lazy import lazy


@dataclass(frozen=True, eq=False)
class Covariance:
    """A diagonal Σ, given by its `variances` (n,)."""

    variances: Floats

    @lazy
    def trace(self) -> float:
        return float(self.variances.sum())

    @lazy
    def norm(self) -> float:
        """‖Σ‖, the largest eigenvalue."""
        return float(self.variances.max())

    def matrix(self) -> Floats:
        """Σ (n, n)."""
        return np.diag(self.variances)
