"""Which metrics a study stores."""

from collections.abc import Mapping

from mcsim.errors import unknown
from mcsim.scenario.nodes import Node
from mcsim.scenario.values import Reader
from mcsim.tasks import Metric, Task


def read_metrics(task: type[Task], keys: Mapping[str, Node], reader: Reader) -> tuple[tuple[Metric, ...], bool]:
    """The metrics of a study with these `keys`, and whether all that its methods return is stored beside them."""
    known = {metric.name: metric for metric in task.metrics}
    if "metrics" not in keys:
        return tuple(known[name] for name in task.default_metrics), task.open_metrics
    if not (entries := keys["metrics"].items()):
        raise keys["metrics"].error("is empty, so nothing would be stored. Name a metric, or remove it")
    for entry in entries:
        if str(entry.value).lower() not in known:
            raise entry.error(unknown("metric", entry.plain(), known))
    return tuple(dict.fromkeys(known[entry.value.lower()] for entry in entries)), False
