"""A trial loop calls a user's compiled function once for each trial of a batch, with that trial's own random stream."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core import errors

from mcsim.components.component import Component
from mcsim.core import global_generators
from mcsim.core.errors import NotCompilable
from mcsim.core.returned import Draw, rows_of
from mcsim.core.seeds import RandomStream
from mcsim.usercode.compiled import callbacks
from mcsim.usercode.compiled.arguments import LoopArguments, named_tuple
from mcsim.usercode.compiled.closures import CompiledClosure
from mcsim.usercode.compiled.compiling import compiled_inner, compiled_loop
from mcsim.usercode.compiled.refusals import numbas_reason, refusal

LOOP = "(loop)"
"""Under this keyword a trial loop is handed its `LoopPlan`."""

_SOURCE = """
def loop(start, raised, global_seeds, {parameters}):
    first = trial(start, global_seeds, {parameters})
    columns = columns_for(first, len(raised))
    for row in range(len(raised)):
        value = first
        if row > start:
            try:  # An exception that left the loop would keep the columns in memory for good.
                value = trial(row, global_seeds, {parameters})
            except Exception:
                raised[row] = True
        if not fill(columns, row, value):
            return False, columns
    return True, columns

def trial(row, global_seeds, {parameters}):
    if len(global_seeds):
        np.random.seed(global_seeds[row, 0])
        random.seed(global_seeds[row, 1])
{seeding}
    return function({arguments})
"""


@dataclass(frozen=True)
class LoopPlan:
    """A loop's plan says which `trials` it runs, and which of its arguments have a row for each: those `per_trial`.

    `stream` seeds `rng` in each trial, and `global_stream` the global generators. If `raised` is a list, the loop goes
    on after an exception: the list gets the trials that raised, and their rows get another trial's result.
    """

    trials: range
    per_trial: Collection[str]
    stream: RandomStream
    global_stream: RandomStream
    raised: list[int] | None = None


class TrialLoop:
    """A trial loop is a batched function that is made of a user's function of one trial.

    In a batch of one trial an exception is the user's own. A larger batch raises if its results differ in shape, or
    if a trial does and its plan has no list for those. Its trials are then to be run one by one.
    """

    def __init__(self, component: Component) -> None:
        self._component = component
        self._loops: dict[str, Callable[..., Any]] = {}
        self._inner: dict[int, Callable[..., Any]] = {}

    def __call__(self, *handed: Any, **keywords: Any) -> Any:
        plan: LoopPlan = keywords.pop(LOOP)
        arguments, expressions = LoopArguments(self._component), []
        for name, value in zip(self._component.needs, handed, strict=True):
            if name == "rng":
                expressions.append(arguments.generator(value, plan.stream.quick_words(plan.trials), "row"))
            elif name == "fixed_rng":
                words = value.bit_generator.seed_seq.generate_state(3, np.uint64)[None]
                expressions.append(arguments.generator(value, words, "0"))
            else:
                expressions.append(arguments.add(name, value, per_trial=name in plan.per_trial))
        for name in self._component.parameters:
            keyword = self._component.keywords[name]
            expressions.append(arguments.add(name, keywords[keyword], per_trial=False))
        loop = self._loop(arguments, ", ".join(expressions))
        seeds = np.empty((0, 2), np.int64)
        if "numba" in global_generators.seeded:
            seeds = np.column_stack(global_generators.numba_seeds(plan.global_stream.global_seeds(plan.trials)))
        callbacks.handed[:] = arguments.functions
        raised, start = np.zeros(len(plan.trials), dtype=bool), 0
        while True:  # The columns take their shapes from the first trial that gives a result.
            try:
                complete, columns = self._call(loop, start, raised, seeds, *arguments.values)
                break
            except Exception as error:
                raised[start], start = True, start + 1
                if isinstance(error, NotCompilable) or plan.raised is None or start == len(raised):
                    raise
        if not complete or (plan.raised is None and raised.any()):
            raise ValueError("its trials must be run one by one")
        if plan.raised is not None:
            plan.raised[:] = (plan.trials.start + np.flatnonzero(raised)).tolist()
        return self._batch_of(columns)

    def _call(self, compiled: Callable[..., Any], *arguments: Any) -> Any:
        """Call what Numba compiles on first use, and word its refusal."""
        try:
            return compiled(*arguments)
        except (errors.NumbaError, errors.UnsupportedBytecodeError) as error:
            reason, where = numbas_reason(error)
            if any(getattr(loop, "signatures", ()) for loop in self._loops.values()) and not self._inner:
                reason += ". It did compile for other trials, whose arguments had other types"
            raise refusal(self._component, reason, where) from None

    def _loop(self, arguments: LoopArguments, expressions: str) -> Callable[..., Any]:
        parameters = ", ".join(f"value{position}" for position in range(len(arguments.values)))
        source = _SOURCE.format(parameters=parameters, seeding=arguments.seeding, arguments=expressions)
        if source not in self._loops:
            self._loops[source] = compiled_loop(self._component, source, arguments.names)
        return self._loops[source]

    def _batch_of(self, columns: Any) -> Any:
        """Return a loop's columns in containers of the kinds that the function returned."""
        if not isinstance(columns, tuple):
            return columns
        kind, keys, inner = columns
        items = [self._batch_of(item) for item in inner]
        if kind == "dict":
            return dict(zip(keys, items, strict=True))
        if kind == "tuple":
            return tuple(items)
        if kind == CompiledClosure.__name__:
            positions, captured = items
            return [self._function(position, rows_of(captured, row)) for row, position in enumerate(positions.tolist())]
        return (Draw if kind == "_CompiledDraw" else named_tuple(kind, keys))(*items)

    def _function(self, position: int, captured: tuple[Any, ...]) -> Callable[[Any], Any]:
        if position not in self._inner:
            self._inner[position] = compiled_inner(self._component, position)
        return lambda points: self._call(self._inner[position], points, *captured)


_loops: dict[tuple[object, ...], TrialLoop] = {}


def loop_of(component: Component) -> TrialLoop:
    """Return a component's trial loop, of which a process makes one, since it can never unload machine code.

    Each work unit brings a component of its own, so they are matched by their function and its version.
    """
    key = id(component.function), component.title, component.version
    if key not in _loops:
        _loops[key] = TrialLoop(component)
    return _loops[key]
