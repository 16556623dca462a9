"""`task: custom`: a generator draws any data, and what each method returns gives its metrics."""

import math
import operator
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import redirect_stdout, suppress
from typing import Annotated, Any, NamedTuple, Self, get_args

import numpy as np
from annotated_types import Gt, Lt

from mcsim.components import Kind, Spec
from mcsim.core.arrays import Bools
from mcsim.core.errors import InputError
from mcsim.core.global_generators import borrowed_global_state
from mcsim.core.labelled import Labelled, positions, side_by_side
from mcsim.core.memo import lazy
from mcsim.core.outputs import TERM, name_problem
from mcsim.core.returned import Draw, Rows, as_numbers, entries_of, require_rows, rows_of, stacked
from mcsim.core.seeds import Seeds
from mcsim.core.storable import Unstorable, as_output, has_key, named_parts
from mcsim.tasks.base import RESULT, Block, Method, Task, Values, block_size
from mcsim.tasks.truths import ESTIMATING, drawn_truth, estimate_names
from mcsim.usercode.compiled import LOOP, LoopPlan
from mcsim.usercode.protection import with_own_parameters

_STANDARD = (*ESTIMATING, "se", "p_value", "true_value")
_REMEDY = ". Return those, alone or in a mapping, or list a @mcsim.metric under `metrics` to score anything else"
_OR_SCORE = "A @mcsim.metric under `metrics` can score anything else"
_KEYS_ONLY = "It lists the keys to store, and statistics such as bias and coverage need no entry"


class CustomBlock(Block):
    """A custom block holds what a generator has `drawn` and its `truth`, of one trial unless `batched`.

    `stated` is the truth that the scenario gives.
    """

    per_trial = volatile = frozenset({"data", "truth"})

    def __init__(self, first: int, size: int, drawn: Any, truth: Any, stated: Any, batched: bool) -> None:
        self.first = first
        self.size = size
        self.drawn = drawn
        self.truth = truth
        self.stated = stated
        self.batched = batched

    def hand(self, name: str, *, batched: bool) -> Any:
        if name == "data":
            value = self.drawn
        elif (value := self.truth) is None:
            return self.stated
        if batched == self.batched:
            return value
        return stacked([value]) if batched else rows_of(value, 0)

    plain = hand

    def take(self, trial: int) -> Self:
        if self.size == 1:
            return self
        drawn, truth = rows_of((self.drawn, self.truth), slice(trial - self.first, trial - self.first + 1))
        return type(self)(trial, 1, drawn, truth, self.stated, batched=True)

    def data(self) -> dict[str, Any]:
        names = ["data"] if self.truth is None else ["data", "truth"]
        return {name: self.hand(name, batched=False) for name in names}

    @lazy
    def true_values(self) -> Values:
        """Return each number in the drawn truth, (trials,), by the prefix of its estimand's metrics."""
        truth, trials = self.truth, self.size if self.batched else None
        entries = entries_of(truth)
        named = [("", truth)] if entries is None else [(f"{name}_", value) for name, value in entries]
        numbers = {prefix: as_numbers(value, trials) for prefix, value in named if value is not None}
        return {prefix: values for prefix, values in numbers.items() if values is not None}

    def truths_of(self, values: Values) -> Values:
        """Return the drawn truth of each estimate among a method's values, by the name under which it is stored."""
        found = {
            f"{prefix}true_value": truth
            for prefix, truth in self.true_values.items()
            if any(name in values for name in estimate_names(prefix))
        }
        truth, trials = self.truth, self.size if self.batched else None
        for name, estimate in values.items():
            if isinstance(estimate, Labelled) and estimate.axes and estimate.values.size and not estimate.categories:
                is_bare = not has_key(name, ESTIMATING)
                prefix = f"{name}_" if is_bare else name[: name.rfind("_") + 1]
                parts = dict(entries_of(truth) or ()) if prefix else {}
                if f"{prefix}true_value" not in found and (prefix[:-1] in parts or not is_bare):
                    matched = drawn_truth(parts.get(prefix[:-1], truth), estimate, trials)
                    if matched is not None:
                        found[f"{prefix}true_value"] = matched
        return found


class Rule(NamedTuple):
    """A rule finds impossible values of the metrics `keys`, such as a negative p-value, and fails their trials.

    `is_broken` takes arrays, or the plain floats of one trial.
    """

    reason: str
    is_broken: Callable[..., Bools]
    keys: tuple[str, ...]

    def holds_alone(self, values: Values) -> bool:
        """Tell whether the values are one trial's numbers, and keep the rule. Most are, and this is the quick test."""
        first, last = values[self.keys[0]], values[self.keys[-1]]
        if type(first) is not np.ndarray or type(last) is not np.ndarray or first.size != 1:
            return False
        return not (self.is_broken(first.item()) if len(self.keys) == 1 else self.is_broken(first.item(), last.item()))

    def broken_in(self, values: Values) -> Bools:
        """Return which trials break the rule. In a vector any term can, but one that is NaN is only missing."""
        columns = [values[key] for key in self.keys]
        if not any(isinstance(column, Labelled) for column in columns):
            return self.is_broken(*columns)
        if len(columns) > 1:
            return np.asarray(self.is_broken(*side_by_side(*columns)).any(axis=1))
        table = columns[0].values.reshape(len(columns[0]), -1)
        broken = self.is_broken(table)
        if not np.count_nonzero(broken):
            return np.zeros(len(table), dtype=bool)
        return np.asarray((broken & ~np.isnan(table)).any(axis=1))


def not_finite(key: str) -> Rule:
    """Return the rule for an estimate of that name."""
    return Rule("the estimate is not finite", lambda value: (value != value) | (abs(value) == math.inf), (key,))


def rules_for(names: Collection[str], estimands: Collection[str]) -> Iterator[Rule]:
    """Yield the rules for a method that returns these `names`.

    A prefix counts only if it names an estimand, so `log_se` may be negative. A p-value above 1 stays: corrections such
    as Bonferroni's give one, and dropping its trial would bias the power.
    """
    has = set(names)
    known = [*estimands, *(name.removesuffix("_true_value") for name in names if name.endswith("_true_value"))]
    estimated = [name.removesuffix("_estimate") for name in names if name.endswith("_estimate")]
    estimated += [name for name in names if any(f"{name}_{key}" in has for key in ("se", "lower", "p_value"))]
    with_truth = set(known)
    for prefix in dict.fromkeys(["", *(f"{name}_" for name in [*known, *estimated])]):
        for key in [f"{prefix}estimate", prefix[:-1]] if prefix[:-1] in with_truth else [f"{prefix}estimate"]:
            if key in has:
                yield not_finite(key)
        for key in f"{prefix}se", f"{prefix}p_value", f"{prefix}pvalue":
            if key in has:
                yield Rule(f"{key} is negative", lambda value: value < 0, (key,))
        if f"{prefix}lower" in has and f"{prefix}upper" in has:
            yield Rule(f"{prefix}lower is above {prefix}upper", operator.gt, (f"{prefix}lower", f"{prefix}upper"))


class Custom(Task):
    """This task runs methods on whatever a generator draws, and stores the numbers that they return."""

    name = "custom"
    data_keys = ("generate",)
    descriptive_keys = ("truth", "alpha")
    handed = frozenset({"data"})
    metrics = ()
    default_metrics = ()
    open_metrics = True

    def __init__(
        self,
        seeds: Seeds,
        *,
        generate: Annotated[Spec, Kind("generator")],
        truth: float | list[float] | dict[str, float | list[float] | dict[str, float]] | None = None,
        alpha: Annotated[float, Gt(0), Lt(1)] = 0.05,
    ) -> None:
        self.seeds, self.truth, self.alpha = seeds, truth, alpha
        self._generator = generator = generate.component
        self.resources = {"sample_size": generate.arguments.get("size") if generator.native else None}
        draws_blocks, self.draws_spans = generator.batched and not generator.compiled, generator.compiled
        generate.require({"rng", "fixed_rng"} | ({"trials"} if draws_blocks else set()))
        if draws_blocks and "trials" not in generator.needs:
            raise InputError(
                f"{generator.name} is batched, so it must take `trials`: how many to draw", generator.where
            )
        self._rules: dict[tuple[str, ...], list[Rule]] = {}
        bound = generate.bind(self.resources)
        self._generate = bound if generator.trusted else with_own_parameters(bound)
        self._data, self._fixed = seeds.stream("data"), seeds.stream("fixed data", only=self.data_keys)
        # A trial's size is unknown, and is seldom more than the product of the whole-number parameters.
        self.block_size = 1
        self._sizes = tuple(_whole_numbers(generate)) if draws_blocks else ()
        if draws_blocks:
            self.block_size = _block_size(self._sizes)
            self.former_block_size = _block_size(value for value in generate.arguments.values() if type(value) is int)
        for name, value in self.constants().items():
            numbers = value.values.ravel().tolist() if isinstance(value, Labelled) else [value]
            if not numbers:
                raise InputError("is empty. Give a value for each term", key="truth")
            for number in numbers:
                if not math.isfinite(number):
                    raise InputError(f"must be finite, not {number}", key="truth")
            if isinstance(value, Labelled) and (problem := name_problem(name, ())):
                raise InputError(f"an estimand's name becomes part of its metrics', and {problem}", key="truth")

    def constants(self) -> dict[str, Any]:
        truths = self.truth if isinstance(self.truth, dict) else {} if self.truth is None else {"": self.truth}
        names = {f"{name}_true_value" if name else "true_value": _stated(value) for name, value in truths.items()}
        return {**names, "test_level": self.alpha}

    def sizes(self) -> tuple[int, ...]:
        return self._sizes

    def draw(self, number: int) -> Block:
        return self._drawn(number * self.block_size, self.block_size, number)

    def draw_span(self, trials: range) -> Block:
        return self._drawn(trials.start, len(trials), trials.start)

    def _drawn(self, first: int, size: int, number: int) -> Block:
        """Draw `size` trials from the `first`, with the random number generator of that `number`."""
        generator = self._generator
        arguments: list[Any] = []
        for name in generator.needs:
            if name == "rng":
                arguments.append(self._data.quick(number))
            else:
                arguments.append(size if name == "trials" else self._fixed.quick(0))
        if generator.compiled:
            plan = LoopPlan(range(first, first + size), (), self._data, self.seeds.global_stream)
            drawn = self._generate(*arguments, **{LOOP: plan})
        else:
            drawn = self._generate(*arguments)
        truth = None
        if isinstance(drawn, Draw):
            drawn, truth = drawn.data, drawn.truth
        if generator.batched:
            require_rows(drawn, size)
            require_rows(truth, size, constants=True)
        return CustomBlock(first, size, drawn, truth, self.truth, generator.batched)

    def check(self, method: Spec, metrics: Collection[str]) -> None:
        super().check(method, metrics)
        if self.truth is not None and self._first_with_truth:
            self._refuse_two_truths(self._first_with_truth)

    @lazy
    def _first_with_truth(self) -> Any:
        """Return the first block if the generator's code mentions `Draw`, to see before the run if it draws a truth."""
        names = getattr(getattr(self._generator.function, "__code__", None), "co_names", ())
        if "Draw" in names and not self._generator.compiled:
            with (
                borrowed_global_state(),
                warnings.catch_warnings(action="ignore"),
                redirect_stdout(sys.stderr),
                suppress(Exception, SystemExit),
            ):
                self.seeds.global_stream.seed_global_state(0)
                return self.draw(0)
        return None

    def _refuse_two_truths(self, block: CustomBlock, matched: Collection[str] = ()) -> None:
        drawn = [*matched, *(f"{prefix}true_value" for prefix in block.true_values)] if self.truth is not None else []
        if any(name in self.constants() for name in drawn):
            raise InputError(f"generator {self._generator.name} draws the truth, and `truth` states it. Remove one")

    def evaluate(self, block: CustomBlock, method: Method, metrics: Collection[str]) -> Values:
        return self.outputs(block, method(block), metrics, batched=method.spec.component.batched)

    def outputs(self, block: CustomBlock, result: Any, metrics: Collection[str], *, batched: bool) -> Values:
        """Name the outputs in a method's result. Without `metrics` all of it is kept, and must be fit for that."""
        trials = block.size if batched else None
        if trials:
            require_rows(result, trials)
        values = _outputs_of(result, trials, metrics)
        if block.truth is not None:
            drawn = block.truths_of(values)
            self._refuse_two_truths(block, drawn)
            values |= drawn
        for name in metrics:
            if name == RESULT:
                values[RESULT] = Rows(result, trials) if trials else [result]
            elif name not in values and not name.endswith(_STANDARD):
                warnings.warn(f"`metrics` lists {name}, which the method does not return. {_KEYS_ONLY}", stacklevel=1)
        return values

    def is_estimand(self, name: str, values: Values) -> bool:
        return f"{name}_true_value" in values or (isinstance(self.truth, dict) and name in self.truth)

    def rules(self, values: Values) -> list[Rule]:
        """Return the rules that a method's values must keep."""
        names = tuple(values)
        if names not in self._rules:
            self._rules[names] = list(rules_for(names, self.truth if isinstance(self.truth, dict) else ()))
        return self._rules[names]

    def unusable(self, values: Values) -> dict[str, Any]:
        reasons: dict[str, Any] = {}
        for rule in self.rules(values):
            if not rule.holds_alone(values) and (broken := rule.broken_in(values)).any():
                reasons[rule.reason] = reasons.get(rule.reason, False) | broken
        return reasons


def _whole_numbers(generate: Spec) -> Iterator[int]:
    """Yield the parameters that may be sizes. Where a scenario may write 5 or 5.0, which are one setting, both do."""
    for name, value in generate.arguments.items():
        parameter = generate.component.parameters[name]
        is_float = (
            type(parameter.default) is float if parameter.annotation is Any else not _takes_int(parameter.annotation)
        )
        if type(value) is int or (type(value) is float and value.is_integer() and not is_float):
            yield int(value)


def _takes_int(annotation: Any) -> bool:
    return annotation in (int, object, Any) or any(map(_takes_int, get_args(annotation)))


def _block_size(sizes: Iterable[int]) -> int:
    return block_size(math.prod(size for size in sizes if size > 0), 1 << 15)


def _stated(truth: float | list[float] | dict[str, float]) -> float | Labelled:
    if isinstance(truth, dict):
        return Labelled(np.array([list(truth.values())], dtype=float), {TERM: tuple(truth)})
    if isinstance(truth, list):
        return Labelled(np.array([truth], dtype=float), {TERM: positions(len(truth))})
    return truth


def _outputs_of(result: Any, trials: int | None, metrics: Collection[str]) -> Values:
    """Return what is stored of a result. Where `metrics` are listed, the rest counts only if it is a number."""
    if trials is None and isinstance(result, float):
        return {"estimate": np.array((result,))}
    values: Values = {}
    if result is None and RESULT not in metrics:
        raise ValueError(f"the method returned None, and no number, vector or text{_REMEDY}")
    for name, value, dim in named_parts(result):
        if name in values or name.endswith("true_value"):
            raise ValueError(f"the method cannot return {name!r}: that name is taken. Choose another")
        if not metrics or name in metrics or (value is result and RESULT not in metrics):
            try:
                values[name] = as_output(name, value, trials, dim)
            except Unstorable as error:
                raise ValueError(f"the method's {error}. {_OR_SCORE}") from None
        elif (numbers := as_numbers(value, trials)) is not None:
            values[name] = numbers
    if not (values or metrics):
        raise ValueError(f"the method returned no number, vector or text{_REMEDY}")
    return values
