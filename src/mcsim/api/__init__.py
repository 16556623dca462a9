"""The Python interface. The command line is a thin layer over it."""

from mcsim.api.publishing import report
from mcsim.api.replaying import replay
from mcsim.api.results import IncompleteWarning, load, summarize, tabulate
from mcsim.api.running import run

__all__ = ["IncompleteWarning", "load", "replay", "report", "run", "summarize", "tabulate"]
