"""The summary as text tables, with a column for each method."""

import math

import pandas as pd
import xarray as xr

from mcsim.analysis.summary import metrics_of, summarize_studies


def text_tables(studies: dict[str, xr.Dataset]) -> str:
    """For each study, the tables that its metrics call for."""
    tables = []
    for name, study in studies.items():
        metrics = metrics_of(study)
        for metric in metrics:
            if "estimator" in study[metric].dims and metric != "selected":
                paired = {"loss": "oracle", "penalty": "penalty"}.get(metric)
                compared = paired and {"loss": "oracle_loss", "penalty": "ideal_penalty"}[metric] in metrics
                statistics = [f"{paired}_ratio"] if compared else ["median", "iqr"]
                frame = summarize_studies({name: study}, [metric], statistics)
                frame["figure"] = [_figure(*pair) for pair in zip(frame["value"], frame["mcse"], strict=True)]
                rows = [*study.attrs["factors"], *["model"] * ("model" in frame), "statistic"]
                table: pd.DataFrame = frame.pivot_table("figure", rows, "estimator", "first", sort=False)
                tables.append(f"{name}: {metric}\n{table.to_string()}\n")
    return "\n".join(tables)


def _figure(value: float, mcse: float) -> str:
    digits = max(1 - math.floor(math.log10(mcse)), 0) if mcse > 0 else 4
    return f"{value:.{digits}f} ± {mcse:.{digits}f}"
