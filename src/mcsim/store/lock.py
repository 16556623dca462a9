"""One writer a store. The lock is `<store>.lock`, beside the store, where zarr does not trip over it."""

import getpass
import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import filelock
import psutil

from mcsim.errors import InputError
from mcsim.store.backend import Address


@contextmanager
def locked(address: Address) -> Iterator[None]:
    """Hold the store's lock, or raise InputError with who does."""
    with _object_lock(address) if address.remote else _file_lock(address):
        yield


def _this_process() -> dict[str, Any]:
    user = "unknown"
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    since = datetime.now(UTC).isoformat(timespec="seconds")
    return {"user": user, "host": socket.gethostname(), "pid": os.getpid(), "since": since}


def _refusal(address: Address, holder: dict[str, Any] | None) -> str:
    who = "process {pid} of {user} on {host}, since {since}".format(**holder) if holder else "another run"
    return f"{address} is being written by {who}. Wait for it, or choose another --out."


@contextmanager
def _file_lock(address: Address) -> Iterator[None]:
    """The operating system's lock, which a dead process does not keep. Windows bars reading a locked file."""
    note, lock = Path(f"{address.path}.lock.owner"), filelock.FileLock(f"{address.path}.lock", blocking=False)
    with address.explaining(InputError):
        try:
            lock.acquire()
        except filelock.Timeout:
            holder = None
            with suppress(OSError, ValueError):
                holder = json.loads(note.read_text())
            raise InputError(_refusal(address, holder)) from None
    try:
        note.write_text(json.dumps(_this_process()))
        yield
    finally:
        note.unlink(missing_ok=True)
        lock.release()


@contextmanager
def _object_lock(address: Address) -> Iterator[None]:
    """An object that is created only if absent. It is taken over only from a dead process of this host."""
    files, path, me = address.filesystem(), f"{address.path}.lock", _this_process()
    # Containers may share a host name, but then not their process numbers.
    namespace = Path("/proc/self/ns/pid")
    me |= {"started": psutil.Process().create_time(), "namespace": namespace.stat().st_ino if namespace.exists() else 0}
    content = json.dumps(me).encode()
    with address.explaining(InputError):
        try:
            files.pipe_file(path, content, mode="create")
        except FileExistsError:
            version, holder = files.info(path)["ETag"], json.loads(files.cat_file(path))
            if any(holder[key] != me[key] for key in ("host", "namespace")) or _alive(holder):
                release = f"If that run is dead, release the lock with `aws s3 rm s3://{path}`."
                raise InputError(f"{_refusal(address, holder)} {release}") from None
            try:
                files.pipe_file(path, content, IfMatch=version)
            except OSError:
                raise InputError(_refusal(address, json.loads(files.cat_file(path)))) from None
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            if files.cat_file(path) == content:
                files.rm_file(path)


def _alive(holder: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(holder["pid"])
        return bool(process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - holder["started"]) < 60)
    except psutil.NoSuchProcess:
        return False
