import subprocess
import sys

HEADER = "from mcsim.kernels import kernel\n"


def test_a_cached_kernel_notices_an_edit_to_one_that_it_calls_through_another_file(tmp_path):
    def printed():
        script = "from outer import f; print(f(), sum(f.stats.cache_hits.values()))"
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True).split()

    (tmp_path / "outer.py").write_text(HEADER + "from middle import g\n@kernel\ndef f(): return g()\n")
    (tmp_path / "middle.py").write_text(HEADER + "from inner import h\n@kernel\ndef g(): return h()\n")
    (tmp_path / "inner.py").write_text(HEADER + "@kernel\ndef h(): return 1\n")
    assert (printed(), printed()) == (["1", "0"], ["1", "1"])
    (tmp_path / "inner.py").write_text(HEADER + "@kernel\ndef h(): return 2\n")
    assert printed() == ["2", "0"]
