import itertools

import numpy as np
import pytest

from mcsim.estimators import classification, selection, smoothers

from support import plain_regressograms
from support import plain_selection as plain
from support.trials import assert_mean, trials_of

STUDY = {"task": "classification", "signal": "abs(1.6 * x - 0.7)"}
GRID = (np.arange(240_000) + 0.5) / 240_000
ETA = np.abs(1.6 * GRID - 0.7)


def votes(edges, x, y, weights):
    return np.bincount(plain.bin_of(edges, x), weights * (2 * y - 1), len(edges) - 1) > 1e-9


def excess(labels):
    return np.mean(np.abs(2 * ETA - 1) * (labels != (ETA > 0.5)))


@pytest.mark.parametrize(("n", "min_count"), [(5, 0), (11, 1)])
def test_every_metric_equals_its_plain_definition(n, min_count):
    methods = {"global": "global_rademacher"}
    for v in 3, n:
        methods |= {
            f"cv{v}": {"type": "cross_validation", "folds": v},
            f"pen{v}": {"type": "vfold_penalty", "folds": v},
        }
    family = {"type": "histogram", "partition": "two_sizes", "bins": [1, 3], "min_count": min_count}
    metrics = ["loss", "oracle_loss", "selected", "penalty", "ideal_penalty"]
    data, values, shared = trials_of(STUDY | {"n": n, "family": family, "methods": methods, "metrics": metrics}, 18)
    signs, models = np.array(list(itertools.product([-1, 1], repeat=n))), plain_regressograms.two_sizes([1, 3])
    on_grid = [plain.bin_of(edges, GRID) for edges in models]
    for t, trial in enumerate(data):
        x, y = trial["x"], trial["y"]
        table = {name: np.full(len(models), np.nan) for name in [*methods, "loss", "risk", "ideal"]}
        for model, edges in enumerate(models):
            bins = plain.bin_of(edges, x)
            if np.bincount(bins, minlength=len(edges) - 1).min() < min_count:
                continue

            def contrasts(train, x=x, y=y, edges=edges, bins=bins):
                return (votes(edges, x, y, train)[bins] != y) * 1.0

            labels = votes(edges, x, y, 1)[on_grid[model]]
            table["loss"][model], table["risk"][model] = excess(labels), contrasts(1).mean()
            table["ideal"][model] = np.where(labels, 1 - ETA, ETA).mean() - table["risk"][model]
            every = np.array(list(itertools.product([0, 1], repeat=len(edges) - 1)))[:, bins] != y
            table["global"][model] = (signs @ every.T).max(axis=1).mean() / n
            for v in 3, n:
                table[f"cv{v}"][model], table[f"pen{v}"][model] = plain.fold_penalties(contrasts, n, v)
        np.testing.assert_allclose(shared["ideal_penalty"][t], table["ideal"], atol=1e-9)
        assert shared["oracle_loss"][t] == pytest.approx(np.nanmin(table["loss"]), abs=1e-9)
        for label in methods:
            np.testing.assert_allclose(values[label]["penalty"][t], table[label], atol=1e-12)
            selected = np.nanargmin((table["risk"] + table[label]).round(11))
            assert values[label]["selected"][t] == selected
            assert values[label]["loss"][t] == pytest.approx(table["loss"][selected], abs=1e-9)


def test_simulated_weights_agree_with_the_closed_forms():
    rng = np.random.default_rng(0)
    x, y = np.tile(rng.random(30), (500, 1)), np.tile(rng.random(30) < 0.6, (500, 1))
    fits = classification.histogram(partition=selection.regular(bins=[1, 4, 9])).fit(x, y)
    simulated = classification.global_resampling(fits, rng, weights=selection.rademacher(30), resamples=20)
    assert_mean(simulated.values, classification.global_rademacher(fits).values[0])
    simulated = classification.resampling(fits, rng, weights=selection.leave_one_out(30), resamples=20)
    assert_mean(simulated.values, selection.vfold_penalty(fits, folds=30).values[0])


@pytest.mark.parametrize("aggregate", ["ewa", "sewa"])
@pytest.mark.parametrize("options", [{}, {"variance": 0.25, "factor": 0.5}, {"beta": 0.01}])
def test_the_plug_in_classifier_thresholds_the_aggregate_of_denoising(aggregate, options):
    rng, k = np.random.default_rng(1), [7, 1, 2, 30, 31]
    x = rng.random((3, 31))
    y = (rng.random(x.shape) < x) * 1.0
    found = classification.plug_in(x, y, k=k, aggregate=aggregate, **options)
    for t in range(3):
        order, others = x[t].argsort(), dict(options)
        variance = others.pop("variance", np.mean(np.diff(y[t, order]) ** 2) / 2)
        expected = getattr(smoothers, aggregate)(smoothers.knn(x[t], k=k).fit(y[t]), variance, **others).fitted
        np.testing.assert_allclose(found.eta[t], expected[order], atol=1e-10)
        np.testing.assert_array_equal(found.predict(x[t], t), expected > 0.5)


def test_the_loss_of_the_plug_in_classifier_is_that_of_its_labels():
    data, values, _ = trials_of(STUDY | {"n": 30, "methods": {"P": {"type": "plug_in", "k": [1, 3, 9]}}}, 8)
    expected = [excess(classification.plug_in(t["x"], t["y"], k=[1, 3, 9]).predict(GRID)) for t in data]
    np.testing.assert_allclose(values["P"]["loss"], expected, atol=2e-5)


def test_labels_are_drawn_with_the_probability_of_the_signal():
    (trial,) = trials_of(STUDY | {"n": 20_000, "family": None, "methods": {"P": {"type": "plug_in", "k": 1}}}, 1)[0]
    assert_mean((trial["y"] - trial["truth"])[:, None] * trial["x"][:, None] ** [0, 1, 2], 0)
