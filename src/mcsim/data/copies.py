"""A `Path` among a function's parameters. The file travels with the task, and is copied to where that runs."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from mcsim.registry import Component, File


def local_copy(*, file: File) -> Path:
    """A path with the file's name and content, for as long as this process lives."""
    name = Path(file.name).name
    return Path(_folder_with(name, file).name, name)


@cache
def _folder_with(name: str, file: File) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="mcsim-")
    Path(folder.name, name).write_bytes(file.content)
    return folder


LOCAL_COPY = Component("file", "copy", local_copy)
