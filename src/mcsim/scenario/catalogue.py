"""The components that one scenario can name."""

from collections.abc import Collection, Iterable

from mcsim.errors import unknown
from mcsim.registry import BUILTINS, Component, component_of
from mcsim.scenario.nodes import Node


class Catalogue:
    """A user's component hides a built-in of the same name, so that no new built-in breaks a scenario."""

    def __init__(self, own: Iterable[Component] = ()) -> None:
        self.components = [*own, *BUILTINS]

    def of_kind(self, kinds: Collection[str], task: str) -> list[Component]:
        return [component for component in self.components if component.kind in kinds and component.serves(task)]

    def has(self, name: str, kind: str, task: str) -> bool:
        return any(component.name == name for component in self.of_kind([kind], task))

    def find(self, node: Node, kinds: Collection[str], task: str) -> Component:
        """The component that a name, in any letter case, or a decorated function stands for."""
        what = " or ".join(kinds)
        if (component := component_of(node.value)) and component.kind in kinds:
            return component
        if not isinstance(node.value, str):
            raise node.error(f"must name a {what}, as in `name` or `{{type: name, ...}}`, not be {node.describe()}")
        choices = self.of_kind(kinds, task)
        for fold in str, str.casefold:
            for component in choices:
                if fold(component.name) == fold(node.value):
                    return component
        names = list(dict.fromkeys(component.name for component in choices))
        for other in self.components:
            if other.name.casefold() == node.value.casefold():
                use = f"task {' or '.join(other.tasks)}" if other.tasks else "any task"
                problem = f"{other.name} is a {other.kind} for {use}, and cannot be a {what} for task {task}."
                raise node.error(f"{problem} Choose from: {', '.join(names)}.")
        raise node.error(unknown(what, node.value, names))
