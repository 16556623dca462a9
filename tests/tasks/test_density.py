from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcsim

from support import plain_selection as plain
from support.paths import PUBLISHED, SCENARIOS
from support.trials import assert_mean, trials_of

FORMULA = "where(x < 0.25, 3 * x, 2 - x)"
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
GRID = ((np.arange(1680)[:, None] + (_NODES + 1) / 2) / 1680).ravel()
WEIGHTS = np.tile(_WEIGHTS, 1680) / 3360
TRUTH = np.where(GRID < 0.25, 3 * GRID, 2 - GRID) / 1.125
SIZES = [1, 2, 3, 6, 11]


def indicators(edges):
    return lambda x: (plain.bin_of(edges, x)[:, None] == np.arange(len(edges) - 1)) / np.sqrt(np.diff(edges))


def function(basis, k, x):
    if k == 0:
        return np.ones_like(x)
    if basis == "haar":
        level = 2 ** int(np.log2(k))
        u = level * x - (k - level)
        return np.sqrt(level) * ((u >= 0) & (u < 1)) * np.where(u < 0.5, 1, -1)
    if basis == "cosine":
        return np.sqrt(2) * np.cos(np.pi * k * x)
    return np.sqrt(2) * (np.cos if k % 2 else np.sin)(2 * np.pi * ((k + 1) // 2) * x)


@cache
def bases(name, n):
    if name == "dyadic_split":
        return [indicators(edges) for edges in plain.dyadic_split(n)]
    return [lambda x, d=d: np.transpose([function(name, k, x) for k in range(d)]) for d in SIZES]


@pytest.mark.parametrize(
    ("names", "blocks", "folds"), [(["dyadic_split", "fourier"], None, 4), (["cosine", "haar"], 3, 3)]
)
def test_every_metric_equals_its_plain_definition(names, blocks, folds):
    n = 18 if blocks else 22
    families = [
        {"type": "projection", "basis": name, "dimensions": SIZES}
        if name != "dyadic_split"
        else {"type": "histogram", "partition": name}
        for name in names
    ]
    methods = {"W": "resampling", "ideal": "expected_ideal", "D": {"type": "dimension", "constant": 2}}
    for v in folds, n:
        methods |= {
            f"cv{v}": {"type": "cross_validation", "folds": v},
            f"pen{v}": {"type": "vfold_penalty", "folds": v},
        }
    methods |= {"blocks": "block_resampling"} if blocks else {}
    study = {"task": "density", "n": 41 if blocks else 22, "density": FORMULA, "family": families, "blocks": blocks}
    metrics = ["loss", "oracle_loss", "selected", "penalty", "ideal_penalty"]
    data, values, shared = trials_of(study | {"methods": methods, "metrics": metrics}, 2)
    for t, trial in enumerate(data):
        x, rows = trial["x"][np.r_[0:6, 12:18, 24:30]] if blocks else trial["x"], []
        for basis in [basis for name in names for basis in bases(name, 22)]:
            psi, on_grid = basis(x), basis(GRID)
            estimate, true = psi.mean(axis=0), WEIGHTS * TRUTH @ on_grid

            def contrasts(train, psi=psi):
                return np.sum(psi[train].mean(axis=0) ** 2) - 2 * psi @ psi[train].mean(axis=0)

            row = {"loss": WEIGHTS @ (on_grid @ estimate - TRUTH) ** 2, "risk": -estimate @ estimate}
            row |= {"ideal_penalty": 2 * np.sum((estimate - true) ** 2), "D": 2 * psi.shape[1] / n}
            row |= {"W": 2 / n * psi.var(axis=0, ddof=1).sum()}
            row |= {"ideal": 2 / n * np.sum(WEIGHTS * TRUTH @ on_grid**2 - true**2)}
            for v in folds, n:
                row[f"cv{v}"], row[f"pen{v}"] = plain.fold_penalties(contrasts, n, v)
            if blocks:
                row["blocks"] = 2 / 3 * psi.reshape(3, 6, -1).mean(axis=1).var(axis=0, ddof=1).sum()
            rows.append(row)
        table = pd.DataFrame(rows)
        np.testing.assert_allclose(shared["ideal_penalty"][t], table.ideal_penalty, atol=1e-10)
        assert shared["oracle_loss"][t] == pytest.approx(table.loss.min(), abs=1e-10)
        for label in methods:
            np.testing.assert_allclose(values[label]["penalty"][t], table[label], atol=1e-10)
            criterion, selected = table.risk + table[label], int(values[label]["selected"][t])
            assert criterion[selected] == pytest.approx(criterion.min(), abs=1e-10)
            assert values[label]["loss"][t] == pytest.approx(table.loss[selected], abs=1e-10)


def test_the_resampling_penalty_is_unbiased_and_more_concentrated_than_the_ideal_one():
    family = [{"type": "histogram", "bins": [2, 9]}, {"type": "projection", "dimensions": [7]}]
    study = {"task": "density", "n": 100, "density": "bumps", "family": family}
    _, values, shared = trials_of(
        study | {"methods": ["resampling", "expected_ideal"], "metrics": ["penalty", "ideal_penalty"]}, 20_000
    )
    expected = values["expected_ideal"]["penalty"][0]
    assert_mean(values["resampling"]["penalty"], expected)
    assert_mean(shared["ideal_penalty"], expected)
    assert (values["resampling"]["penalty"].std(axis=0) < shared["ideal_penalty"].std(axis=0) / 3).all()


def test_dependent_data_have_the_density_and_the_correlation():
    study = {"task": "density", "n": 4, "density": "x", "ar1": 0.7, "methods": ["resampling"]}
    z = stats.norm.ppf(np.array([trial["x"] for trial in trials_of(study, 5000)[0]]) ** 2)
    assert_mean(z, 0)
    assert_mean(z * z[:, :1], 0.7 ** np.arange(4))


def test_only_block_resampling_follows_the_ideal_penalty_of_dependent_data():
    study = {"task": "density", "n": 1000, "density": "1 + x", "ar1": 0.7, "blocks": 10}
    study |= {"family": {"type": "histogram", "bins": [4]}, "methods": ["resampling", "block_resampling"]}
    _, values, shared = trials_of(study | {"metrics": ["penalty", "ideal_penalty"]}, 3000)
    assert_mean(values["block_resampling"]["penalty"] - shared["ideal_penalty"], 0)
    assert values["resampling"]["penalty"].mean() < shared["ideal_penalty"].mean() / 2


def test_arlot_and_lerasles_table(run):
    ours = mcsim.summarize(run(SCENARIOS / "density.yaml"), statistic="mean_oracle_ratio")
    both = pd.read_csv(PUBLISHED / "density.csv").merge(ours, left_on="method", right_on="estimator")
    assert len(both) == 10 and (both.trials == 10_000).all()
    assert ((both.value - both.mean_oracle_ratio).abs() <= 5 * both.se).all()
