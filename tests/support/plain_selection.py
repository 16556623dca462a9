"""Selection as the sources define it, for one sample: no pieces, no running sums and no closed forms."""

import numpy as np


def dyadic_split(n):
    most, models = int(n / np.log(n)), []
    for k in range(1, most + 1):
        for a in [2**i for i in range(12) if 2**i <= k]:
            left = np.linspace(0, k / most, a + 1)
            rights = [np.linspace(k / most, 1, 2**j + 1)[1:] for j in range(12) if 2**j <= most - k]
            models += [np.r_[left, right] for right in rights or [[]]]
    return models


def bin_of(edges, x):
    return np.minimum(np.searchsorted(edges, x, "right"), len(edges) - 1) - 1


def fold_penalties(contrasts, n, folds):
    """Cross-validation less the empirical risk, and the V-fold penalty.

    `contrasts(train)` is γ at every point, of the estimator fitted to those where `train` is true.
    """
    held_out, gaps = [], []
    for j in range(folds):
        train = np.arange(n) % folds != j
        values = contrasts(train)
        held_out.append(values[~train].mean())
        gaps.append(values.mean() - values[train].mean())
    return np.mean(held_out) - contrasts(np.ones(n, bool)).mean(), (folds - 1) / folds * np.sum(gaps)


def path(risks, dimensions, n):
    """The models m(K) for growing K > 0, and the K at which each begins, from every K at which two lines cross."""
    with np.errstate(all="ignore"):
        crossings = n * (risks[:, None] - risks) / (dimensions - dimensions[:, None])
    ends = np.unique(np.r_[0, crossings[np.isfinite(crossings) & (crossings > 1e-9)]].round(9))
    middles = (ends + np.r_[ends[1:], ends[-1] + 2]) / 2
    models = np.nanargmin((risks + middles[:, None] * dimensions / n).round(13), axis=1)
    changes = np.r_[True, np.diff(dimensions[models]) != 0]
    return models[changes], ends[changes]
