"""A work unit is what the engine asks a worker to compute."""

from dataclasses import dataclass, field

from mcsim.components import Spec
from mcsim.core.trial_sets import TrialSet
from mcsim.runtime.cell_config import CellConfig
from mcsim.runtime.invocations import DATA, NO_STEP
from mcsim.tasks.base import Metric
from mcsim.usercode.bundles import Bundle


@dataclass(frozen=True)
class WorkUnit:
    """A work unit is the trials from `start` to `stop`, but for the `skipped` ones, of some methods on one cell config.

    With `open_metrics`, all that the methods return is kept, beside `metrics`, and may not be named as one of the
    study's `factors`. Users' code runs with the scenario's `plugins` loaded.
    """

    config: CellConfig
    methods: tuple[Spec, ...]
    metrics: tuple[Metric, ...]
    start: int
    stop: int
    open_metrics: bool = False
    wants_digest: bool = False
    factors: tuple[str, ...] = ()
    skipped: TrialSet = field(default_factory=TrialSet)
    plugins: Bundle | None = None

    @property
    def trials(self) -> TrialSet:
        return TrialSet.span(self.start, self.stop) - self.skipped

    @property
    def steps(self) -> list[Spec]:
        """Return the steps that its methods and metrics use."""
        steps = (part for spec in self.specs for part in spec.walk() if part.component.kind == "step")
        return list({step.key: step for step in steps}.values())

    @property
    def callers(self) -> dict[tuple[int, int], Spec]:
        """Return its methods and steps, each under the `position` and `step` of its invocations."""
        methods = {(position, NO_STEP): spec for position, spec in enumerate(self.methods)}
        return methods | {(DATA, position): spec for position, spec in enumerate(self.steps)}

    @property
    def timeouts(self) -> dict[tuple[int, int], float]:
        """Return the `timeout` of each of the `callers` that has one."""
        return {
            caller: spec.arguments["timeout"]
            for caller, spec in self.callers.items()
            if "timeout" not in spec.component.parameters and spec.arguments.get("timeout")
        }

    @property
    def specs(self) -> list[Spec]:
        """Return the specs of its task, methods and metrics."""
        metrics = (spec for metric in self.metrics if (spec := self.config.bound(metric).spec))
        return [self.config.spec, *self.methods, *metrics]

    @property
    def trusted(self) -> bool:
        """Tell whether it is free of users' code."""
        return all(spec.trusted for spec in self.specs)

    @property
    def may_repeat(self) -> bool:
        """Tell whether it has users' code, and none with `verify=False`, which is never run an extra time."""
        return not self.trusted and all(part.component.verify for spec in self.specs for part in spec.walk())
