"""Each call in a work unit is an invocation, which may be watched, and whose exception becomes a failure."""

import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from mcsim.components import Spec
from mcsim.core.errors import MachineError, NotCompilable
from mcsim.core.failures import FailureReason
from mcsim.runtime.results import cause_of
from mcsim.runtime.steps import StepFailed
from mcsim.runtime.warnings import Listener

T = TypeVar("T")

DATA = -1
NO_STEP = -1


class Invocation(NamedTuple):
    """An invocation names one call in a work unit, for a number of `trials` from the `first`.

    It is a call of the method at that `position` in the work unit or, if `metric` has a name, of that metric on the
    method's result. The position is DATA where no method is concerned: in drawing the data, in a shared metric, and
    in a step, whose place among the work unit's `steps` is then `step`.
    """

    position: int
    first: int
    trials: int
    metric: str = ""
    step: int = NO_STEP


class Watcher:
    """A watcher hears of each invocation in a work unit. This one lets them all run.

    Unless it `allows_short_cuts`, no trial is run twice and every result is scored at once. So the checks, which
    watch, compare results that have taken the short cuts with ones that have not.
    """

    allows_short_cuts = False

    def begin(self, invocation: Invocation) -> FailureReason | None:
        """Return why the invocation must fail without being run, if it must."""
        return None

    def end(self) -> None:
        """Hear that the work unit has run its last trial."""

    def failed(self, error: BaseException) -> None:
        """Hear of an exception, while it is being handled."""


class Invoker(Listener):
    """An invoker makes the invocations of one work unit, and listens to their warnings.

    It is given an invocation as the plain tuple of its fields, since most are never watched.
    """

    def __init__(self, watcher: Watcher | None) -> None:
        super().__init__()
        self.watcher = watcher
        self.allows_short_cuts = watcher is None or watcher.allows_short_cuts
        self._latest: tuple[Any, ...] | None = None
        self._reasons: dict[object, FailureReason] = {}

    def invoke(
        self, invocation: tuple[Any, ...], spec: Spec | None, action: Callable[..., T], *arguments: Any
    ) -> T | FailureReason:
        """Return what the action returns, or the reason of its failure. Users' code in `spec` may be to blame."""
        self._latest = invocation
        try:
            if self.watcher and (reason := self.watcher.begin(Invocation(*invocation))):
                return reason
            return action(*arguments)
        except StepFailed as failure:
            return failure.reason
        except (MachineError, NotCompilable):
            raise
        except (Exception, SystemExit) as error:
            if self.watcher:
                self.watcher.failed(error)
            return self._reason(error, spec)
        finally:
            self.restore_filters()

    def _reason(self, error: BaseException, spec: Spec | None) -> FailureReason:
        """Describe an exception. That takes longer than many a trial, so one that recurs is described once."""
        lines = tuple((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__))
        key = spec, type(error), str(error), lines
        if key not in self._reasons:
            own = [part.component for part in spec.walk() if not part.component.trusted] if spec else []
            self._reasons[key] = cause_of(error, own[0] if len(own) == 1 else None)
        return self._reasons[key]

    def interrupt(
        self, invocation: tuple[Any, ...], spec: Spec, action: Callable[[], T]
    ) -> tuple[T | FailureReason, list[str]]:
        """Make an invocation in the middle of another, and return its own warnings too. The other then goes on."""
        outer, earlier = self._latest, self.take()
        result = self.invoke(invocation, spec, action)
        warnings = self.take()
        self.texts, self._latest = earlier, outer
        if outer and self.watcher:
            self.watcher.begin(Invocation(*outer))
        return result, warnings
