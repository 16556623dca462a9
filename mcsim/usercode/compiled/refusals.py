"""This module words the error about a function that cannot be compiled."""

import re
from pathlib import Path

from mcsim.components.component import Component
from mcsim.core.errors import Location, NotCompilable
from mcsim.core.tracebacks import shown_path

_RAISED_FROM = r"Raised from (.+) \((\d+)\)"  # Numba gives the place of an unsupported statement in this form.
ONLY_ONE = "which must be the same `def` or `lambda` in every trial"
_REWORDED = {
    "may escape|returns a value of type type.CPUDispatcher": (
        f"An inner function may be called, or returned. One that is returned, {ONLY_ONE}, can call only functions that "
        "stand outside and have `@numba.njit`"
    ),
    "cannot be determined, operation|Undecided type": "Numba cannot tell the type of a value, as happens after `:=`",
    "cell variable": "An inner function uses a variable that is first set after it",
    "type pyobject.*closures.py": "The function that it returns may use numbers, text, arrays and tuples, but no dict",
}
"""These are the reasons that are given in place of Numba's, under a pattern that finds those."""


def refusal(component: Component, reason: str, where: Location | None = None) -> NotCompilable:
    """Return the error, which points at the function unless `where` has the line at fault."""
    remedy = "Change that, or remove `compiled=True`"
    return NotCompilable(f"{component.title} cannot be compiled. {reason}. {remedy}", where or component.where)


def numbas_reason(error: Exception) -> tuple[str, Location | None]:
    """Return what Numba objects to, in a sentence, and the user's line."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    places = re.findall(r'File "(.+?)", line (\d+)', text) + re.findall(_RAISED_FROM, text)
    text = re.sub(_RAISED_FROM, "", text)
    own = [(file, int(line)) for file, line in places if not re.search(r"(^|/)(numba|mcsim)/|^<", file)]
    where = Location(shown_path(str(Path(own[0][0]).absolute())), own[0][1], "") if own else None
    for said, reason in _REWORDED.items():
        if re.search(said, text, re.DOTALL):
            return reason, where
    if found := re.search(r"It returns a (value of type|function,) .*", text):
        return found[0], where
    if found := re.search(r"Untyped global name '(\w+)'", text):
        return f"Numba cannot use `{found[1]}`. A function of your own needs `@numba.njit`", where
    if found := re.search(r">>> (.*)", text):
        return f"Numba has no {found[1]}", where
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("Failed in nopython")]
    said = re.sub(r"Module\(<module (.+?) from .*", r"module \1", lines[0])
    return f"Numba says: {said.strip().rstrip('.')[:300]}", where
