"""Model selection by penalisation: what regression, density estimation and classification share."""

from mcsim.estimators.selection.partitions import ByPiece, Partitions, regular, two_sizes
from mcsim.estimators.selection.weights import Weights, efron, hold_out, leave_one_out, rademacher

__all__ = [
    "ByPiece",
    "Partitions",
    "Weights",
    "efron",
    "hold_out",
    "leave_one_out",
    "rademacher",
    "regular",
    "two_sizes",
]
