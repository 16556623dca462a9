import re

from support.commands import invoke
from support.paths import SCENARIOS
from support.plugins import write_scenario


def test_it_tells_cells_time_and_size_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke("check", SCENARIOS / "tables.yaml")
    assert result.exit_code == 0
    assert "knn: 45 cell(s), 3 method(s), 450,000 trials" in result.stdout
    assert result.stdout.count("Time: about") == 3 and re.search(r"Store: about 1[12](\.\d)? MB", result.stdout)
    assert list(tmp_path.iterdir()) == []


def test_the_time_is_at_least_what_the_trials_sleep(tmp_path):
    result = invoke("check", write_scenario(tmp_path, 10**7, methods=[{"type": "shrink", "pause": 0.05}]))
    assert float(re.search(r"about ([\d.]+) days on one core", result.stdout)[1]) >= 5.8


def test_a_method_that_always_raises_fails_the_check(tmp_path):
    result = invoke("check", write_scenario(tmp_path, methods=[{"type": "fragile", "how": "raise", "above": -99}]))
    assert result.exit_code == 1 and "ValueError" in result.stdout and "fragile in s" in result.stderr


def test_a_batched_method_whose_rows_depend_on_each_other_is_refused(tmp_path):
    scenario = write_scenario(tmp_path, methods=["pooled"])
    with (tmp_path / "methods.py").open("a") as plugin:
        plugin.write("\n@mcsim.method(batched=True)\ndef pooled(y):\n    return y - y.mean()\n")
    result = invoke("check", scenario)
    assert result.exit_code == 2 and "pooled" in result.stderr
