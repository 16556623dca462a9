"""Inputs are what users' code reads beside its arguments: files, environment variables and libraries.

The process that runs trials watches for them, so that the run can tell when one has changed. Python's audit hooks
report the files.
"""

import ast
import hashlib
import os
import stat
import sys
import tempfile
import time
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from importlib.util import source_from_cache
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from mcsim.core.errors import InputError
from mcsim.core.tracebacks import PREFIX, is_installed, relative_path, scenario_folder
from mcsim.usercode.sources import read_source

LOADING = "the plugins"
"""The reader of what plugin files read as they load."""

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/lib/", f"{sys.prefix}{os.sep}", f"{sys.base_prefix}{os.sep}")
_SCRATCH_READS = 4
_CLOCK_TICK = 0.02  # Seconds by which a file's time may lag the clock.


@dataclass
class Input:
    """An input is a file or a variable: a hash of its content, and the titles of the components that read it.

    Unless it has been `reread`, a cache may have handed it to other components too.
    """

    CHANGING: ClassVar[str] = "changing"
    """The hash of what had two contents in one process."""

    hash: str
    readers: list[str] = field(default_factory=list)
    reread: bool = False


@dataclass
class Inputs:
    """These are the inputs of a process or of a study.

    Files go by their path from the scenario's folder. `written` ones are the code's own output, and no input.
    `scratch` has, for each that is read back right after it was written, the readers of each time.
    """

    files: dict[str, Input] = field(default_factory=dict)
    variables: dict[str, Input] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    scratch: dict[str, list[str]] = field(default_factory=dict)


seen = Inputs()
"""What this process has read so far."""

other_libraries: dict[str, str] = {}
"""The versions of what this process uses outside Python: R and its packages."""

has_moved = False
"""Whether this process has been seen to change its working directory."""

_caller, _call_began = LOADING, 0.0
_hashes: dict[str, tuple[tuple[int, int], str]] = {}
_first_reads: dict[str, float] = {}  # The call in which each input was first read, by the time at which it began.
_hashing = False


def note_caller(title: str) -> None:
    """Put what is read from now on down to this component."""
    global _caller, _call_began
    _caller, _call_began = title, time.time()


@contextmanager
def while_loading() -> Iterator[None]:
    """Put what is read in this context down to the plugins, even in the middle of a call."""
    before = _caller
    note_caller(LOADING)
    try:
        yield
    finally:
        note_caller(before)


def watch() -> None:
    """Watch this process from now on. It cannot be undone."""
    tempfile.gettempdir()  # The first call opens a file, and so could not be made in the hook.
    sys.addaudithook(_audit)
    os.environ.__class__ = _WatchedEnvironment
    os.path.expanduser = partial(_expanded, os.path.expanduser)


def _expanded(expanduser: Callable[[Any], Any], path: Any) -> Any:
    """Expand a path, and note it if a reader asks. pandas, Arrow and xarray do this before C code opens it."""
    expanded = expanduser(path)
    callers = (frame.f_code.co_name for frame, _ in islice(traceback.walk_stack(sys._getframe(1)), 8))
    if any(name.startswith(("read_", "open_", "load_")) for name in callers):
        note_file(expanded, is_written=False)
    return expanded


def hash_of_file(name: str) -> str | None:
    """Hash the file at that path from the scenario's folder, or return None if it is no readable, regular file."""
    global _hashing
    path, _hashing = Path(scenario_folder(), name), True
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return None
        if name not in _hashes or _hashes[name][0] != (status.st_size, status.st_mtime_ns):
            _hashes[name] = (status.st_size, status.st_mtime_ns), _hash_content(path)
        return _hashes[name][1]
    except (OSError, ValueError):
        return None
    finally:
        _hashing = False


def _hash_content(path: Path) -> str:
    """Hash a file. Of a module, comments and docstrings are left out."""
    if path.suffix == ".py":
        with suppress(InputError):
            return hashlib.sha256(ast.unparse(read_source(path).parsed()).encode()).hexdigest()[:16]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def hash_of_variable(name: str) -> str:
    """Hash a variable's value to 16 bits: enough to notice a change, and too few to give a password away."""
    return f"{zlib.crc32(ascii(os.environ.get(name)).encode()) & 0xFFFF:04x}"


def library_versions() -> dict[str, str]:
    """Return the version of each installed library that this process has imported."""
    versions = dict(other_libraries)
    for name, module in list(sys.modules.items()):
        if "." in name or name.startswith(("_", PREFIX)) or name in sys.stdlib_module_names:
            continue
        attributes = getattr(module, "__dict__", {})
        if is_installed(attributes.get("__file__") or ""):
            with suppress(PackageNotFoundError):
                versions[name] = str(attributes.get("__version__") or version(name))
    return versions


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    global has_moved
    if event == "open" and not _hashing and not _is_for_numba(arguments[0]):
        note_file(arguments[0], is_written=bool(arguments[2] & (os.O_WRONLY | os.O_CREAT)))
    elif event == "os.rename":
        note_file(arguments[1], is_written=True)
    elif event == "os.chdir":
        has_moved = True


def _is_for_numba(file: object) -> bool:
    """Tell whether a module's source is being opened by Numba's compiler, which reads it only to quote its lines."""
    if not (isinstance(file, str) and file.endswith(".py")):
        return False
    callers = islice(traceback.walk_stack(sys._getframe(2)), 8)
    return any(frame.f_globals.get("__name__", "").startswith("numba.") for frame, _ in callers)


def note_file(file: object, *, is_written: bool) -> None:
    """Note that users' code has opened a file."""
    if not isinstance(file, str | bytes | os.PathLike):
        return
    with suppress(OSError, ValueError):
        path = os.path.abspath(os.fsdecode(file))  # noqa: PTH100  It is the quick way to drop `..`.
        if Path(path).parent.name == "__pycache__":
            if is_written:
                return
            path = source_from_cache(path)
        if not _is_the_users(path):
            return
        name = relative_path(path, scenario_folder())
        if is_written:
            seen.written.add(name)
            seen.files.pop(name, None)
        elif name not in seen.files and _is_from_this_call(path):  # Another program may have made it.
            seen.written.add(name)
            if str(os.getpid()) not in name and len(readers := seen.scratch.setdefault(name, [])) < _SCRATCH_READS:
                readers.append(_caller)
        elif name not in seen.written and (content := hash_of_file(name)):
            _note(seen.files, name, content)


def _is_from_this_call(path: str) -> bool:
    return _call_began - _CLOCK_TICK < Path(path).stat().st_mtime < time.time() + _CLOCK_TICK


def _is_the_users(path: str) -> bool:
    """Leave out libraries' and the system's files, their caches and settings, and this process's temporary ones."""
    is_machine_code = path.endswith((".nbi", ".nbc", ".kernel", ".kernel.partial"))
    if is_installed(path) or path.startswith(f"{tempfile.gettempdir()}{os.sep}") or is_machine_code:
        return False
    is_near = path.startswith(f"{scenario_folder()}{os.sep}")
    return is_near or not path.startswith((*_SYSTEM, f"{Path.home()}{os.sep}."))


def _note(inputs: dict[str, Input], name: str, content: str) -> None:
    known = inputs.setdefault(name, Input(content))
    if known.hash != content:
        known.hash = Input.CHANGING
    if _caller not in known.readers:
        known.readers.append(_caller)
    known.reread |= _first_reads.setdefault(name, _call_began) != _call_began


class _WatchedEnvironment(type(os.environ)):  # type: ignore[misc]
    """This is `os.environ`, noting the variables that users' own lines ask for by name."""

    def __getitem__(self, name: str) -> Any:
        frame: Any = sys._getframe(1)
        while frame.f_code.co_name in ("get", "getenv", "__contains__") and is_installed(frame.f_code.co_filename):
            frame = frame.f_back
        if not is_installed(frame.f_code.co_filename):
            _note(seen.variables, name, hash_of_variable(name))
        return super().__getitem__(name)
