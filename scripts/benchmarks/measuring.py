"""Timing commands and functions, and printing what was found."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parents[2]
TABLES = ROOT / "scenarios" / "tables.yaml"
REPEATS = int(os.environ.get("MCSIM_REPEATS", 3))


@dataclass(frozen=True)
class Measured:
    """A command's `seconds` from start to exit, and the seconds that it says it spent `running` trials.

    `megabytes` is the peak of its resident memory plus what its child processes do not share with it.
    """

    seconds: float
    running: float
    megabytes: float


def command(*arguments: object, environment: Mapping[str, str] | None = None, memory: bool = False) -> Measured:
    """Run `python -m mcsim` in the working directory. Watching its `memory` slows it down."""
    with Path("errors.txt").open("w+") as errors:
        began, peak = time.perf_counter(), 0
        words = [sys.executable, "-m", "mcsim", *map(str, arguments)]
        process = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=errors, env=environment)
        while memory and process.poll() is None:
            with suppress(psutil.Error):
                # Until it has begun its own program, a child shows its parent's memory as its own.
                children = sum(child.memory_full_info().uss for child in process.children() if child.cmdline() != words)
                peak = max(peak, process.memory_info().rss + children)
            time.sleep(0.02)
        process.communicate()
        seconds = time.perf_counter() - began
        errors.seek(0)
        text = errors.read()
    if process.returncode:
        raise RuntimeError(f"{words} failed:\n{text}")
    return Measured(seconds, sum(map(float, re.findall(r"trials in ([\d.]+) s", text))), peak / 1e6)


def fresh_run(scenario: Path, *options: object, **how: Any) -> Measured:
    """`mcsim run` into an empty `store.zarr`."""
    shutil.rmtree("store.zarr", ignore_errors=True)
    return command("run", scenario, "--out", "store.zarr", *options, **how)


def marginal_seconds(scenario: Path, trials: int, cores: int = 1) -> float:
    """The command's seconds for that many trials beyond 1,000, which is the most that a check computes again."""
    few, many = (fresh_run(scenario, "--trials", count, "--workers", cores).seconds for count in (1000, 1000 + trials))
    return many - few


def scenario_file(study: Mapping[str, Any], trials: int = 1, **keys: Any) -> Path:
    path = Path("scenario.yaml")
    path.write_text(json.dumps({"trials": trials, "studies": {"s": study}, **keys}))
    return path


def has_simdesign() -> bool:
    """Tell whether R has SimDesign, and print a line if not."""
    words = ["Rscript", "-e", "library(SimDesign)"]
    if shutil.which("Rscript") and subprocess.run(words, capture_output=True).returncode == 0:
        return True
    print("\nRscript with SimDesign is not on the PATH.")
    return False


def r_numbers(script: str, argument: int) -> list[float]:
    """Run an R script of this folder, and return the numbers in the last line that it prints."""
    words = ["Rscript", str(Path(__file__).with_name(script)), str(argument)]
    printed = subprocess.check_output(words, stderr=subprocess.DEVNULL, text=True)
    return list(map(float, printed.splitlines()[-1].split()))


def timed(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def least(*measures: Callable[[], float], repeats: int = REPEATS) -> list[float]:
    """The least of a few values of each measure, taken in turns so that all meet the same machine."""
    return [min(values) for values in zip(*([measure() for measure in measures] for _ in range(repeats)), strict=True)]


def table(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    """A row of a Markdown table, with floats to three digits."""
    texts = [f"{cell:,.0f}" if cell >= 1000 else f"{cell:.3g}" for cell in cells if isinstance(cell, float)]
    print("|", " | ".join(texts.pop(0) if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
