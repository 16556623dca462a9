"""This module holds what metrics gave in single trials, until it is known in which trials their method has failed."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from mcsim.core.arrays import Floats
from mcsim.core.failures import FailureReason
from mcsim.core.labelled import Labelled
from mcsim.runtime.results import MethodResult

Outcome = float | Floats | Labelled | FailureReason
"""An outcome is what a metric gave in one trial."""


class PendingMetrics:
    """These are the outcomes and warnings of one method's metrics in single trials."""

    def __init__(self) -> None:
        self._outcomes: dict[str, dict[int, Outcome]] = defaultdict(dict)
        self._warnings: list[tuple[int, str]] = []

    def add(self, name: str, trial: int, outcome: Outcome) -> None:
        self._outcomes[name][trial] = outcome

    def warn(self, trial: int, texts: list[str]) -> None:
        self._warnings += [(trial, text) for text in texts]

    def record(self, result: MethodResult) -> None:
        """Put them in the method's result, but for those of the trials in which it failed."""
        failed = result.failed_trials if self._outcomes else set()
        for name, outcomes in self._outcomes.items():
            numbers: dict[int, float] = {}
            for trial, outcome in outcomes.items():
                if trial in failed:
                    continue
                if isinstance(outcome, float):
                    numbers[trial] = outcome
                elif isinstance(outcome, FailureReason):
                    result.fail(replace(outcome, metric=name), [trial])
                else:
                    result.record({name: outcome}, range(trial, trial + 1))
            if numbers:
                result.record({name: np.array(list(numbers.values()))}, list(numbers))
        for trial, text in self._warnings:
            if trial not in failed:
                result.warn(text)
