"""A plugin is ordinary Python, which runs alike in `run` and `replay`, and shows no more of itself than it must."""

import json
import os
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import mcsim

from support.commands import command, invoke
from support.own_code import scenario, write

pytestmark = pytest.mark.usefixtures("fresh_interpreters")

FILES = {
    "methods.py": """
        import importlib, inspect, multiprocessing, os, pickle, tempfile
        from pathlib import Path
        import joblib, settings

        @mcsim.generator
        def normal(rng): return rng.normal()

        imported = importlib.import_module

        def square(x): return x * x + settings.SHIFT

        @mcsim.method
        def configured(data): return settings.SHIFT

        @mcsim.method
        def inspecting(data):
            return inspect.stack()[0].function == "inspecting" and "x * x" in inspect.getsource(square)

        @mcsim.method
        def pickling(data):
            saved = b"csettings\\nModel\\n)\\x81."  # As a script of the user's would save it.
            models = pickle.loads(pickle.dumps(settings.Model())), pickle.loads(saved)
            same = all(type(model) is settings.Model for model in models)
            return same * imported("settings").SHIFT * imported("one").VALUE

        @mcsim.method(verify=False)
        def in_children(data):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(square, [2]) + sum(joblib.Parallel(2)([joblib.delayed(square)(3)]))

        @mcsim.method
        def wandering(data, *, file: Path):
            before, text = os.getcwd(), file.read_text()
            os.chdir(tempfile.gettempdir())
            file.write_text("changed")
            return before == os.environ["STARTED_IN"] and text.strip() == "text"
    """,
    "more/mine.py": "import settings\nsettings.SHIFT = 10",
    "settings.py": "SHIFT = 0\nclass Model: ...",
    "one.py": "VALUE = 1",
    "data.txt": "text",
}


def test_every_file_runs_and_the_standard_tools_work(run, tmp_path, monkeypatch):
    monkeypatch.setenv("STARTED_IN", str(here := os.getcwd()))  # noqa: PTH109
    write(tmp_path, FILES)
    methods = ["configured", "inspecting", "pickling", "in_children", {"type": "wandering", "file": "data.txt"}]
    source = scenario(2, ["methods.py", "more/mine.py"], generate="normal", methods=methods)
    path = write(tmp_path, {"s.yaml": json.dumps(source)})
    expected = [10, 1, 10, 14 + 19, 1]
    assert run(path)["s"].estimate.values.T.tolist() == [expected] * 2
    replayed = mcsim.replay(path, methods=["configured", "inspecting", "pickling", "wandering"])
    assert replayed.estimate.values.tolist() == [10, 1, 10, 1]
    assert os.getcwd() == here and "settings" not in sys.modules  # noqa: PTH109


def test_a_folder_that_a_plugin_moves_to_holds_for_its_calls_alone(run, tmp_path):
    code = "import os\nos.chdir(os.path.dirname(__file__))\n@mcsim.method\ndef m(): return int(open('seven').read())"
    source, here = scenario(2, [write(tmp_path, {"p.py": code, "seven": "7"})], methods=["m"]), os.getcwd()  # noqa: PTH109
    assert (run(source)["s"].estimate == 7).all() and mcsim.replay(source).estimate == 7
    assert os.getcwd() == here  # noqa: PTH109


def test_a_plugin_that_stays_in_its_folder_leaves_the_short_cut_open(run, tmp_path):
    code = "from mcsim.usercode import inputs\n@mcsim.method\ndef m(): return int(inputs.has_moved)"
    assert (run(scenario(2, [write(tmp_path, {"p.py": code})], methods=["m"]))["s"].estimate == 0).all()


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_torch_is_seeded_also_in_the_call_that_imports_it(run, tmp_path):
    code = "@mcsim.method\ndef m():\n    import torch\n    return torch.rand(1).item()"
    source = scenario(6, [write(tmp_path, {"p.py": code})], methods=["m"])
    study = run(source)["s"]
    assert len(np.unique(study.estimate)) == 6 and "repeated" not in mcsim.tabulate(study)
    assert mcsim.replay(source, trial=3).estimate == study.estimate[0, 3]


def test_prints_go_to_standard_error_and_paths_are_from_the_scenario(tmp_path):
    code = """
        import os
        from pathlib import Path
        PASSWORD = "kept-in-the-plugin"
        print("loading")

        @mcsim.signal
        def noisy(x):
            print("signal")
            os.system("echo child")
            return x

        @mcsim.method
        def broken(y):
            return np.loadtxt(Path(__file__).parents[2] / "absent.txt")
    """
    study = {"task": "denoising", "n": 4, "signal": "noisy", "methods": ["broken"]}
    files = {"study/s.yaml": json.dumps(scenario(2, ["code/p.py"], **study)), "study/code/p.py": code}
    path, store = write(tmp_path, files), tmp_path / "store.zarr"
    for result in command("run", path, "--out", store), command("replay", path):
        assert all(f"{word}\n" in result.stderr and f"{word}\n" not in result.stdout for word in ("loading", "child"))
        assert "\nsignal\n" not in result.stdout
    assert 'File "code/p.py", line 15' in result.stdout and "../absent.txt" in result.stdout
    assert str(tmp_path) not in result.stdout and sys.prefix not in result.stdout
    assert invoke("report", store).exit_code == 0
    report = (tmp_path / "store.html").read_text()
    assert "absent.txt" in report and not any(text in report for text in ("kept-in-the", str(tmp_path), sys.prefix))
