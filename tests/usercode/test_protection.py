"""A copy equals its original, and shares nothing with it that a function could change."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pytest

from mcsim.usercode.protection import copied


@dataclass(frozen=True)
class Frozen:
    first: Any
    second: Any


@dataclass(slots=True)
class Slotted:
    first: Any
    second: Any


@dataclass
class Restoring:
    first: Any
    second: Any

    def __setstate__(self, state):
        vars(self).update(state, restored=True)


@pytest.mark.parametrize("kind", [Frozen, Slotted, Restoring, SimpleNamespace])
@pytest.mark.parametrize(
    "make", [lambda: np.zeros((2, 3), order="F"), lambda: [[0]], lambda: np.array([[0], None], "O")]
)
def test_a_record_is_copied_with_what_its_fields_share(kind, make):
    record = kind(first=(value := make()), second=value)
    twin = copied(record)
    twin.first[0][0] = 1
    assert type(twin) is kind and twin.second[0][0] == 1 and record.first[0][0] == 0
    assert np.isfortran(np.asarray(twin.first)) == np.isfortran(np.asarray(value))
    assert hasattr(twin, "restored") == (kind is Restoring)


def test_a_data_frame_is_copied_with_its_labels():
    def make():
        columns = {"x": [1.0, 2.0], "name": ["a", "b"], "group": pd.Categorical(["u", "v"])}
        return pd.DataFrame(columns, index=[5, 7])

    twin = copied(frame := make())
    pd.testing.assert_frame_equal(twin, frame)
    twin.iloc[0] = [9.0, "z", "v"]
    twin.index.name = twin.columns.name = "named"
    twin["new"] = 1
    pd.testing.assert_frame_equal(frame, make())


def test_objects_in_the_cells_of_a_table_are_copied():
    frame = pd.DataFrame({"x": [1.0], "visits": [[1, 2]]})
    copied(frame).visits[0].append(3)
    copied(frame.visits)[0].append(3)
    assert frame.visits[0] == [1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.RangeIndex(3, name="row"),
        lambda: pd.Index([10, 30, 20]),
        lambda: pd.Index(["a", "b", "c"], dtype=object),
        lambda: pd.Index(["a", "b", "c"]),
        lambda: pd.date_range("2020", periods=3),
        lambda: pd.MultiIndex.from_product([[1], [1, 2, 3]]),
    ],
)
def test_the_labels_of_a_table_are_copied(make):
    frame = pd.DataFrame(np.eye(3), make(), make())
    for axis in frame.axes:
        np.asarray(axis)  # Some keep this array.
    pd.testing.assert_frame_equal(twin := copied(frame), frame, check_index_type=True, check_column_type=True)
    for axis in *twin.axes, copied(frame.iloc[:, 0]).index:
        if (labels := np.asarray(axis)).flags.writeable:
            labels[0] = labels[1]
    assert np.array_equal(np.asarray(frame.index), make()) and np.array_equal(np.asarray(frame.columns), make())
