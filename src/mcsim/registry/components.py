"""A component is a decorated function, and its signature is its schema."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Protocol, TypeVar, get_args, get_origin, overload

from mcsim.registry.annotations import Default

F = TypeVar("F", bound=Callable[..., Any])

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    """A scenario parameter. `default` is its value or REQUIRED; or if `written`, what a scenario would write."""

    annotation: Any
    default: Any = REQUIRED
    written: bool = False


def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    """The keyword-only parameters. A trailing underscore is dropped, so that `lambda_` is written `lambda`."""
    parameters = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            marks = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
            defaults = [Parameter(annotation, mark.written, True) for mark in marks if isinstance(mark, Default)]
            parameters[name.removesuffix("_")] = defaults[0] if defaults else Parameter(annotation, parameter.default)
    return parameters


@dataclass(frozen=True, eq=False)
class Component:
    """A function that scenarios can name.

    `tasks` limits it to those tasks, so that two tasks may each have their own `resampling`.
    `version` stands for its numerical definition: raise a built-in's whenever its results change beyond rounding.
    `exclusive` names parameters of which a scenario may give only one.
    `check` runs once a cell before any trial, is handed what it names of the cell and the parameters, and raises
    InputError.
    """

    kind: str
    name: str
    function: Callable[..., Any]
    batched: bool = False
    tasks: tuple[str, ...] = ()
    version: int | str = 1
    exclusive: tuple[str, ...] = ()
    check: Callable[..., None] | None = None

    @cached_property
    def builtin(self) -> bool:
        return (self.function.__module__ or "").startswith("mcsim.")

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return parameters_of(self.function)

    @cached_property
    def keywords(self) -> dict[str, str]:
        """The Python name of each scenario parameter."""
        return {name.removesuffix("_"): name for name in inspect.signature(self.function).parameters}

    @cached_property
    def needs(self) -> tuple[str, ...]:
        """What it wants to be handed: the names of its positional parameters."""
        parameters = inspect.signature(self.function).parameters.values()
        return tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A built-in travels as its function's name, and any other whole."""
        if self.builtin and component_of(self.function) is self:
            return component_of, (self.function,)
        return super().__reduce_ex__(protocol)

    def serves(self, task: str) -> bool:
        return not self.tasks or task in self.tasks


BUILTINS: list[Component] = []
"""Filled as `mcsim.tasks` imports the built-ins. A user's components belong to the scenario that names them."""


def component_of(function: object) -> Component | None:
    """The component that a decorator made of `function`."""
    component = getattr(function, "mcsim_component", None)
    return component if isinstance(component, Component) else None


class Decorator(Protocol):
    @overload
    def __call__(self, function: F, /) -> F: ...
    @overload
    def __call__(
        self,
        *,
        name: str | None = ...,
        batched: bool = ...,
        tasks: tuple[str, ...] = ...,
        version: int = ...,
        exclusive: tuple[str, ...] = ...,
        check: Callable[..., None] | None = ...,
    ) -> Callable[[F], F]: ...


def decorator(kind: str) -> Decorator:
    """The decorator for one kind of component. It returns the function itself, which stays callable as before."""

    def decorate(function: Any = None, /, *, name: str | None = None, **traits: Any) -> Any:
        if function is None:
            return lambda function: decorate(function, name=name, **traits)
        function.mcsim_component = component = Component(kind, name or function.__name__, function, **traits)
        if component.builtin:
            BUILTINS.append(component)
        return function

    return decorate
