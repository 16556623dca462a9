"""Reading a scenario's file and those that it names, up to a size."""

from pathlib import Path, PureWindowsPath

from mcsim.errors import InputError, nearest
from mcsim.registry import File, canonical
from mcsim.scenario.nodes import Node

MAX_SCENARIO_BYTES = 128 << 10
MAX_DATA_BYTES = 32 << 20  # Such a file travels to a worker with every task.


def content_of(path: Path, most: int) -> bytes:
    """The bytes of a file that has at most that many."""
    try:
        with path.open("rb") as file:
            content = file.read(most + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}.{_suggestion(path)}") from None
    if len(content) > most:
        raise InputError(f"{path} is larger than the limit of {most:,} bytes for such a file.")
    return content


def _suggestion(path: Path) -> str:
    try:
        close = nearest(path.name, sorted(other.name for other in path.parent.iterdir()), cutoff=0.8)
    except (OSError, ValueError):
        return ""
    return f" Did you mean {close}?" if close and close != path.name else ""


class Files:
    """The files that a scenario in `folder` names. Each is read once, so that all cells see the same content."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._read: dict[tuple[str, type[File]], File] = {}

    def read(self, node: Node, name: str, kind: type[File]) -> File:
        if (name, kind) not in self._read:
            portable = PureWindowsPath(name).as_posix()  # A scenario that was written on Windows runs anywhere.
            try:
                file = kind(portable, content_of(self.folder / portable, MAX_DATA_BYTES))
                canonical(file)  # A table is parsed for this, so its mistakes are found here.
            except InputError as error:
                missing = "No such file" in error.message
                raise node.error(error.message + " Paths are relative to the scenario file." * missing) from None
            self._read[name, kind] = file
        return self._read[name, kind]
