"""Families of linear smoothers A_λ on a fixed design, and ways to select or aggregate their members."""

from mcsim.estimators.smoothers.aggregation import Estimate, erm, ewa, sewa
from mcsim.estimators.smoothers.covariance import Covariance
from mcsim.estimators.smoothers.family import Family, Fits, union
from mcsim.estimators.smoothers.neighbours import knn

__all__ = ["Covariance", "Estimate", "Family", "Fits", "erm", "ewa", "knn", "sewa", "union"]
