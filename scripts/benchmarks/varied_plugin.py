"""The functions of `varied_studies`. They are the scenarios' plugin, and the plain loops call them too."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import mcsim

COMPILED = False  # The benchmark also runs a copy of this file in which it is true.


@mcsim.generator(compiled=COMPILED)
def gammas(rng: np.random.Generator) -> Any:
    return rng.gamma(2, 1, 40)


@mcsim.method(compiled=COMPILED)
def mean(data: Any) -> Any:
    return {"estimate": data.mean(), "se": data.std() / np.sqrt(len(data) - 1)}


@mcsim.method(compiled=COMPILED)
def median(data: Any) -> Any:
    return {"estimate": np.median(data)}


@mcsim.metric(compiled=COMPILED)
def pinball(result: Any, truth: float) -> float:
    error = truth - result["estimate"]
    return max(0.9 * error, -0.1 * error)


@mcsim.method(compiled=COMPILED)
def verdict(data: Any) -> Any:
    gap = data.mean() - np.median(data)
    return {"estimate": gap, "skew": "right" if gap > 0.2 else "none"}


@mcsim.method(compiled=COMPILED)
def choosy(data: Any) -> Any:
    if data[0] < 0.5:
        raise mcsim.Failed("too small")
    return np.median(data)


@mcsim.step(compiled=COMPILED)
def trim(data: Any) -> Any:
    return np.sort(data)[4:-4]


@mcsim.method(compiled=COMPILED)
def trimmed_mean(trimmed: Any) -> Any:
    return {"estimate": trimmed.mean(), "se": trimmed.std() / np.sqrt(len(trimmed) - 1)}


@mcsim.method(compiled=COMPILED)
def trimmed_range(trimmed: Any) -> Any:
    return np.ptp(trimmed)


@mcsim.generator(compiled=COMPILED)
def linear(rng: np.random.Generator) -> Any:
    x, beta = rng.normal(size=(50, 4)), rng.normal(size=4)
    return mcsim.Draw((x, x @ beta + rng.normal(size=50)), beta)


@mcsim.method(compiled=COMPILED)
def coefficients(data: Any) -> Any:
    x, y = data
    inverse = np.linalg.inv(x.T @ x)
    beta = inverse @ (x.T @ y)
    return {"estimate": beta, "se": np.sqrt(np.diag(inverse) * ((y - x @ beta) ** 2).sum() / 46)}


@dataclass
class Pairs:
    before: Any
    after: Any


@mcsim.generator
def pairs(rng: np.random.Generator) -> Pairs:
    return Pairs(before := rng.normal(size=30), before + rng.normal(size=30))


@mcsim.generator
def frame(rng: np.random.Generator) -> Any:
    return pd.DataFrame(vars(pairs(rng)))


@mcsim.method
def mean_change(data: Any) -> Any:
    return mean(data.after - data.before)


@mcsim.method
def median_change(data: Any) -> Any:
    return median(data.after - data.before)


@mcsim.method(compiled=COMPILED)
def smooth(y: Any) -> Any:
    width = 5 if np.diff(y).var() < 0.5 else 9
    return np.convolve(y, np.full(width, 1 / width), "same")


@mcsim.method(compiled=COMPILED)
def straight_line(x: Any, y: Any) -> Any:
    centred = x - x.mean()
    slope = (centred * y).sum() / (centred * centred).sum()
    intercept = y.mean() - slope * x.mean()
    return lambda at: intercept + slope * at
