"""A scenario's top level."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml.reader import Reader

from mcsim.errors import InputError, Location, unknown
from mcsim.scenario.catalogue import Catalogue
from mcsim.scenario.model import Scenario
from mcsim.scenario.nodes import Node, from_python, from_yaml
from mcsim.scenario.plugins import load_plugins
from mcsim.scenario.problems import Problems
from mcsim.scenario.scope import Scope
from mcsim.scenario.studies import COMMON_KEYS, MAX_TRIALS, Context, read_study
from mcsim.tasks import TASKS

Source = str | os.PathLike[str] | Mapping[str, Any]

MAX_BYTES = 1 << 20


def read_scenario(source: Source, studies: Collection[str] = (), trials: float | str | None = None) -> Scenario:
    """Read and check a file or a dict, or raise InputError with all its mistakes.

    `studies` limits it to those, and `trials` replaces the number of trials in every cell.
    """
    if isinstance(source, Mapping):
        root, path, folder = from_python(source, Location("scenario", None, "")), None, Path()
        text = root.json()
    else:
        path, folder = os.fspath(source), Path(source).parent
        content = _content(Path(source))
        root, text = from_yaml(content, path), content.decode(str(Reader(content).encoding)).lstrip("\ufeff")
    keys, problems = root.mapping("keys, such as trials and studies"), Problems()
    study_keys = [*COMMON_KEYS, *(key for task in TASKS.values() for key in task.mcsim_component.parameters)]
    known = list(dict.fromkeys(["seed", "plugins", "studies", *study_keys]))
    for key in keys.keys() - known:
        problems.add(keys[key].error(unknown("key", key, known)))
    read, sources, seed = [], dict[str, str](), 0
    with problems.collecting():
        seed = Scope({}).integer(keys["seed"]) if "seed" in keys else 0
    with problems.collecting():
        components, sources = load_plugins(keys.get("plugins"), folder)
        defaults = {key: node for key, node in keys.items() if key in study_keys}
        context = Context(seed, defaults, _trials(trials), Catalogue(components), folder, problems)
        for name, node in _chosen(root, studies).items():
            with problems.collecting():
                read.append(read_study(name, node, context))
    problems.raise_if_any()
    return Scenario(path, text, read, sources)


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the scenario {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the {MAX_BYTES:,} bytes that a scenario may have")
    return content


def _trials(trials: float | str | None) -> int | None:
    if trials is None:
        return None
    node = from_python(trials, Location("trials", None, ""))
    if not 1 <= (count := Scope({}).integer(node)) <= MAX_TRIALS:
        raise node.error(f"must be between 1 and {MAX_TRIALS:,}, not {count:,}")
    return count


def _chosen(root: Node, names: Collection[str]) -> dict[str, Node]:
    if "studies" not in root.value or not root.value["studies"].value:
        raise root.error("needs `studies`, with a named study under it")
    studies: dict[str, Node] = root.value["studies"].mapping("names to studies")
    folded: dict[str, str] = {}
    for name, node in studies.items():
        if (other := folded.setdefault(name.casefold(), name)) != name:
            raise node.error(f"differs from {other} only in letter case, which many disks ignore. Rename one")
    for name in set(names).difference(studies):
        raise InputError(unknown("study", name, studies))
    return {name: node for name, node in studies.items() if not names or name in names}
