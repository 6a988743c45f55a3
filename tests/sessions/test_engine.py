import shutil
from pathlib import Path

import pytest

import child
import corten
import models
import peer

PEERS_LIBRARY = next(Path(peer.onnxruntime.__file__).parent.glob("capi/*onnxruntime.*"))


def test_the_bundled_engine_runs_beside_a_plain_onnxruntime():
    info = corten.engine_info()
    assert (info.origin, info.version) == ("bundled", peer.onnxruntime.__version__)
    assert Path(info.path).is_relative_to(Path(corten.__file__).parent)
    assert "CPUExecutionProvider" in info.providers


def test_a_first_run_imports_only_numpy_and_turns_telemetry_off(tmp_path):
    (tmp_path / "model.onnx").write_bytes(models.relu())
    code = """
        import os, sys, numpy
        before = set(sys.modules)
        import corten
        corten.Session("model.onnx").run(numpy.ones((1, 32), "f4"))
        new = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*new - set(sys.stdlib_module_names), os.environ["ORT_DISABLE_TELEMETRY"])
    """
    assert (
        child.run(code, prelude="", cwd=tmp_path, env={"ORT_DISABLE_TELEMETRY": ""}) == "corten 1"
    )


def test_the_environment_names_the_engine_and_init_overrules_it():
    show = (
        "info = corten.engine_info(); corten.Session(models.relu()); print(info.origin, info.path)"
    )
    named = {"CORTEN_ENGINE": str(PEERS_LIBRARY)}
    assert child.run(show, env=named) == f"CORTEN_ENGINE {PEERS_LIBRARY}"
    code = f"corten.init(engine={str(PEERS_LIBRARY)!r}); {show}"
    assert child.run(code, env={"CORTEN_ENGINE": "nowhere"}) == f"init {PEERS_LIBRARY}"


def test_a_bad_engine_is_an_error_that_can_be_put_right(tmp_path):
    (tmp_path / "text.so").write_text("no library")
    code = """
        libm = next(line.split()[-1] for line in open("/proc/self/maps") if "/libm." in line)
        for path, why in [("gone.so", "No such file"), ("text.so", "text.so"), (libm, "not an ONNX")]:
            assert why in str(raises(corten.ProviderError, corten.init, engine=path))
        print(corten.engine_info().origin)
    """
    assert child.run(code, cwd=tmp_path) == "bundled"


def test_the_engine_cannot_change_once_it_runs():
    corten.init(engine=corten.engine_info().path)
    with pytest.raises(corten.ConfigError, match="already runs"):
        corten.init(engine=PEERS_LIBRARY)


@pytest.mark.parametrize(
    ("version", "origin"), [("1.32.0", "onnxruntime-gpu"), ("1.20.1", "bundled")]
)
def test_an_accelerator_build_is_used_if_new_enough(tmp_path, version, origin):
    (tmp_path / "onnxruntime" / "capi").mkdir(parents=True)
    (tmp_path / "onnxruntime" / "__init__.py").write_text("raise SystemExit('imported')")
    shutil.copy(PEERS_LIBRARY, tmp_path / "onnxruntime" / "capi")
    (tmp_path / f"onnxruntime_gpu-{version}.dist-info").mkdir()
    code = f"sys.path.insert(0, {str(tmp_path)!r}); print(corten.engine_info().origin)"
    assert child.run(code) == origin


def test_init_sets_the_log_level_of_sessions():
    child.run("""
        import logging.handlers
        seen = logging.handlers.BufferingHandler(10**6)
        logging.basicConfig(level="DEBUG", handlers=[seen])
        corten.Session(models.relu())
        assert not seen.buffer
        corten.init(log_level="info")
        corten.Session(models.relu())
        assert "INFO" in {record.levelname for record in seen.buffer}
    """)
