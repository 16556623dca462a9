from pathlib import Path

from mcsim.scenario import read_scenario

from support.commands import invoke
from support.paths import SCENARIOS


def test_the_examples_are_written_whole_and_can_be_read_where_they_land(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke("examples")
    assert result.exit_code == 0
    assert "run scenarios/tables.yaml" in result.stderr
    shipped = [path.relative_to(SCENARIOS) for path in SCENARIOS.rglob("*.*") if path.suffix != ".pyc"]
    assert sorted(result.stdout.splitlines()) == sorted(str("scenarios" / name) for name in shipped)
    assert all(("scenarios" / name).read_bytes() == (SCENARIOS / name).read_bytes() for name in shipped)
    assert read_scenario(Path("scenarios/tables.yaml")).studies


def test_a_file_that_differs_is_kept(tmp_path):
    folder = tmp_path / "mes études"
    invoke("examples", folder)
    assert "Kept" not in invoke("examples", folder).stderr
    (edited := folder / "scenarios" / "tables.yaml").write_text("mine")
    result = invoke("examples", folder)
    assert (result.exit_code, edited.read_text()) == (0, "mine")
    assert f"Kept your {edited}" in result.stderr


def test_a_folder_that_cannot_be_made_is_bad_input(tmp_path):
    (tmp_path / "scenarios").write_text("a file")
    result = invoke("examples", tmp_path)
    assert result.exit_code == 2
    assert "cannot write" in result.stderr
