"""Where a store is, and reading it so that a damaged chunk is a missing one."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import google_crc32c
import zarr
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype, cpu
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from mcsim.arrays import Array
from mcsim.errors import InputError, RunError
from mcsim.memory import keep_freed_memory

FORMAT = 1
FORMAT_KEY = "mcsim_format"
_RESIDUE = 0x48674BC7  # The CRC-32C of any bytes that end in their own.

T = TypeVar("T")


class Checked(WrapperStore[Store]):
    """Every chunk ends in its CRC-32C. One that does not is read as absent, which the format can tell from a result."""

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        return _intact(key, await self._store.get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Buffer | None:
        if isinstance(self._store, LocalStore):
            return _intact(key, self._store.get_sync(key, **options))
        return sync(self.get(key, cpu.buffer_prototype))

    def read_chunk(self, key: str) -> Array | None:
        """Its bytes, less the checksum."""
        buffer = self.get_sync(key)
        return None if buffer is None else buffer.as_numpy_array()[:-4]

    def write_chunk(self, key: str, content: bytes) -> None:
        buffer = cpu.Buffer.from_bytes(content + google_crc32c.value(content).to_bytes(4, "little"))
        if isinstance(self._store, LocalStore):
            self._store.set_sync(key, buffer)
        else:
            sync(self._store.set(key, buffer))

    def for_each(self, action: Callable[[T], None], chunks: Sequence[T]) -> None:
        """Several at a time, if there are enough, to hide the wait for S3 or a network's disk."""
        keep_freed_memory()
        local = isinstance(self._store, LocalStore)
        if len(chunks) <= (32 if local else 1):
            for chunk in chunks:
                action(chunk)
            return
        with ThreadPoolExecutor(4 if local else 16) as pool:
            list(pool.map(action, chunks))


def _intact(key: str, buffer: Buffer | None) -> Buffer | None:
    if buffer is None or key.endswith(("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")):
        return buffer
    return buffer if len(buffer) > 4 and google_crc32c.value(buffer.as_numpy_array()) == _RESIDUE else None


class Address:
    """A folder, or `s3://bucket/name.zarr`. S3's credentials and endpoint come from the usual AWS settings."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.text = os.fspath(location)
        self.remote = "://" in self.text
        if self.remote and not self.text.startswith("s3://"):
            raise InputError(f"a store is a folder or s3://bucket/name.zarr, not {self.text.partition('://')[0]}://")
        self.path = (
            self.text.removeprefix("s3://").rstrip("/") if self.remote else str(Path(self.text).expanduser().resolve())
        )
        if self.remote and ("/" not in self.path or "@" in self.path.partition("/")[0]):
            raise InputError("write an S3 store as s3://bucket/name.zarr, and give credentials in the AWS settings")

    def __str__(self) -> str:
        return self.text

    def filesystem(self) -> Any:
        import fsspec

        try:
            return fsspec.filesystem("s3", use_listings_cache=False) if self.remote else fsspec.filesystem("file")
        except ImportError:
            raise InputError(
                "a store on S3 needs s3fs: install mcsim with its extra, as in `pip install '.[s3]'`"
            ) from None

    def store(self, *, read_only: bool) -> Checked:
        if self.remote:
            return Checked(
                FsspecStore.from_url(f"s3://{self.path}", {"use_listings_cache": False}, read_only=read_only)
            )
        return Checked(LocalStore(self.path, read_only=read_only))

    def holds_store(self) -> bool:
        """True for an mcsim store, and false for nothing or an empty folder. Anything else is refused."""
        files = self.filesystem()
        with self.explaining(InputError):
            names = [Path(name).name for name in files.ls(self.path, detail=False)] if files.exists(self.path) else []
            is_file = files.isfile(self.path)
            if not is_file and all(name.startswith("zarr.") and name.endswith(".partial") for name in names):
                return False
            try:
                version = json.loads(files.cat_file(f"{self.path}/zarr.json"))["attributes"][FORMAT_KEY]
            except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
                raise InputError(
                    f"{self} is not an mcsim store (a folder such as outputs/x.zarr), and is left alone"
                ) from None
        if version != FORMAT:
            raise InputError(f"{self} has store format {version}, and this mcsim reads format {FORMAT}. Upgrade mcsim")
        return True

    def open(self) -> zarr.Group:
        """The root for reading, as it was when the writer last completed a change of shape."""
        if not self.holds_store():
            raise InputError(f"there is no store at {self}. `mcsim run` makes one")
        return zarr.open_group(self.store(read_only=True), mode="r", zarr_format=3)

    @contextmanager
    def explaining(self, kind: type[InputError | RunError]) -> Iterator[None]:
        """Turn a failure of the disk or of S3 into a message."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, OSError) and not type(error).__module__.startswith(("botocore", "aiobotocore")):
                raise
            raise kind(f"cannot use the store {self}: {error}") from error
