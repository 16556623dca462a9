"""Which names a metric of a user's may have, since each becomes a variable of the store."""

import re
from collections.abc import Collection

_RESERVED = {"status", "requested", "records", "shared_records", "estimator", "trial", "model", "test_level"}


def name_problem(name: str, taken: Collection[str]) -> str | None:
    """Why a metric cannot have that name beside the `taken` ones, which are the factors' and other metrics'."""
    folded = name.casefold()
    if not re.fullmatch(r"\w([\w .+-]{0,98}[\w+-])?", name) or name.startswith("__") or folded == "zarr.json":
        return f"a metric cannot be named {name!r}: use up to 100 letters, digits, spaces and _ . + -"
    if folded in _RESERVED:
        return f"a metric cannot be named {name!r}, since the store uses that name. Choose another"
    for other in taken:
        if other == name:
            return f"a metric cannot be named {name!r}, since a factor or another metric has that name. Choose another"
        if other.casefold() == folded:
            return f"the names {name!r} and {other!r} differ only in letter case, which many disks ignore. Rename one"
    return None
