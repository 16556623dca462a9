"""Prints the tables of docs/published.md. Usage: python scripts/published.py TABLES_STORE DENSITY_STORE"""

import sys
from pathlib import Path

import pandas as pd

import mcsim

PUBLISHED = Path(__file__).parents[1] / "tests" / "published"


def beside(store: str, study: str, statistic: str) -> pd.DataFrame:
    published = pd.read_csv(PUBLISHED / f"{study}.csv").rename(columns={"method": "estimator"})
    ours = mcsim.summarize(mcsim.load(store)[study], statistic=statistic).dropna(subset="estimator")
    return published.merge(ours)


def show(rows: list[list[object]]) -> None:
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print("|", " | ".join(map(str, row)), "|")
    print()


def main(tables: str, density: str) -> None:
    medians, iqrs = beside(tables, "knn", "median"), beside(tables, "knn", "iqr")
    for name, frame in ("median", medians), ("iqr", iqrs):
        gaps = frame.value / frame[name] - 1
        largest, typical = gaps.abs().max(), (gaps**2).mean() ** 0.5
        print(f"{name}: gaps to {largest:.1%}, RMS {typical:.1%}; standard errors to {frame.mcse.max():.3f}\n")
    rows: list[list[object]] = [
        ["Signal", "σ²", "n", *(f"{m}, {who}" for m in ("ERM", "EWA", "SEWA") for who in ("paper", "mcsim"))]
    ]
    for (signal, variance, n), cell in medians.assign(spread=iqrs.value).groupby(["signal", "sigma2", "n"], sort=False):
        pairs = [
            (f"{row.median:.3f} ({row.iqr:.2f})", f"{row.value:.3f} ({row.spread:.2f})") for row in cell.itertuples()
        ]
        rows.append([signal, f"{variance:g}", n, *(text for pair in pairs for text in pair)])
    show(rows)
    for store, study, statistic in (tables, "resampling", "oracle_ratio"), (density, "density", "mean_oracle_ratio"):
        rows = [["Method", "Published", "mcsim"]]
        for row in beside(store, study, statistic).to_dict("records"):
            label = row["estimator"] + (f" × {row['C']}" if row.get("C", 1) != 1 else "")
            rows.append([label, f"{row[statistic]:.2f} ± {row['se']:.2f}", f"{row['value']:.2f} ± {row['mcse']:.2f}"])
        show(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
