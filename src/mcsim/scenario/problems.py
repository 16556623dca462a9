"""Collecting a scenario's mistakes, to report them in one go."""

from collections.abc import Iterator
from contextlib import contextmanager

from mcsim.errors import InputError, Location

MOST_SHOWN = 20


class Reported(Exception):
    """Reading cannot go on here, because of a mistake that is already collected."""


class Problems:
    """One mistake for each place: a key that is wrong in every cell is reported once."""

    def __init__(self) -> None:
        self._errors: dict[Location | str, InputError] = {}
        self.count = 0

    def add(self, error: InputError) -> None:
        self.count += 1
        self._errors.setdefault(error.where or error.message, error)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Go on after a mistake inside."""
        try:
            yield
        except InputError as error:
            self.add(error)
        except Reported:
            self.count += 1

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Raise Reported at the end, if any mistake was collected inside."""
        before = self.count
        yield
        if self.count > before:
            raise Reported

    def raise_if_any(self) -> None:
        errors = sorted(self._errors.values(), key=lambda error: (error.where and error.where.line) or 0)
        if len(errors) == 1:
            raise errors[0]
        if errors:
            lines = [f"  {error}" for error in errors[:MOST_SHOWN]] + ["  ..."] * (len(errors) > MOST_SHOWN)
            raise InputError("\n".join([f"the scenario has {len(errors)} mistakes:", *lines]))
