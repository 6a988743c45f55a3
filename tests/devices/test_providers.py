import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import child
import corten
import models
import peer
import real_models

on_intel = pytest.mark.skipif(
    "GenuineIntel" not in Path("/proc/cpuinfo").read_text(),
    reason="OpenVINO's plugin takes only Intel's CPUs",
)


# WebGPU's plugin then offers a device, with or without a driver, and says so in the log.
ANY_ADAPTER = {"env": {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}, "quiet": False}


def test_installed_plugins_are_found_by_name():
    child.run('assert "WebGpuExecutionProvider" in corten.available_providers()', **ANY_ADAPTER)
    assert ("cpu", "CPUExecutionProvider", "cpu") in [it[:3] for it in corten.devices()]


@on_intel
def test_openvino_gives_the_cpus_answers():
    path, inputs = models.large_mlp(), {"x": models.rows(4, 512)}
    options = {"device_type": "CPU", "load_config": '{"CPU": {"INFERENCE_PRECISION_HINT": "f32"}}'}
    session = corten.Session(path, providers=[("openvino", options)])
    assert session.providers == ["OpenVINOExecutionProvider", "CPUExecutionProvider"]
    np.testing.assert_allclose(
        *session.run(inputs).values(), *peer.outputs(path, inputs).values(), atol=1e-4
    )
    with pytest.raises(corten.ProviderError, match="no device fits"):
        corten.Session(path, providers=[("openvino", {"device_type": "FPGA"})])


def test_a_library_is_registered_by_hand_or_refused():
    child.run(
        """
        import onnxruntime_ep_webgpu as plugin
        for _ in range(2):
            corten.register_provider_library(plugin.get_ep_name(), plugin.get_library_path())
        assert plugin.get_ep_name() in corten.engine_info().providers
        assert corten.Session(models.relu()).providers == ["CPUExecutionProvider"]
        for path in ("nope.so", models.__file__):
            assert path in str(raises(corten.ProviderError, corten.register_provider_library, "x", path))
    """,
        **ANY_ADAPTER,
    )


def test_webgpu_without_a_driver_is_an_error():
    child.run(
        'assert "WebGpu" in str(raises(corten.ProviderError, corten.Session, models.relu(), providers="webgpu"))',
        env={"VK_DRIVER_FILES": "/nonexistent"},
        quiet=False,
    )


def installed(name, requirement):
    """A folder that has this package alone."""
    folder = real_models.CACHE / name
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target"]
        subprocess.run([*pip, f"{folder}.part", requirement], check=True)
        os.rename(f"{folder}.part", folder)
    return folder


def test_a_provider_for_which_the_engine_lists_no_hardware_says_so():
    """As CUDA's is on Jetson."""
    with pytest.raises(corten.ProviderError, match=r"lists no hardware.*Jetson.*host memory"):
        corten.Tensor(np.ones(1), "azure")


def test_listing_the_providers_loads_no_library_that_initializes_cuda(tmp_path):
    """The libraries are stand-ins, which only say that they were loaded."""
    engine = Path(shutil.copy(corten.engine_info().path, tmp_path))
    source = '#include <unistd.h>\n__attribute__((constructor)) void f() { write(1, "cuda ", 5); }'
    library = tmp_path / "libonnxruntime_providers_cuda.so"
    subprocess.run(["cc", "-shared", "-xc", "-o", library, "-"], input=source.encode(), check=True)
    (tmp_path / "onnxruntime_ep_rtx.py").write_text(
        f"def get_library_path(): return {str(library)!r}\n"
        "def get_ep_names(): return ['NvTensorRTRTXExecutionProvider']"
    )
    code = """
        assert "NvTensorRTRTXExecutionProvider" in corten.available_providers()
        print("listed", end=" ", flush=True)
        corten.devices()
    """
    shown = child.run(code, env={"CORTEN_ENGINE": str(engine)}, cwd=tmp_path, quiet=False)
    assert shown.startswith("listed cuda")


def test_a_small_model_takes_the_option_to_save_a_context(tmp_path):
    """The engine is given no path for it, and refuses the option unless it is told of a file."""
    (tmp_path / "m.onnx").write_bytes(models.relu())
    session = corten.Session(tmp_path / "m.onnx", config_entries={"ep.context_enable": "1"})
    assert session.run(np.ones((1, 32), "f4"))["y"].sum() == 32


def test_the_package_that_is_advised_for_qnn_is_found(tmp_path):
    """The stand-in has the real one's functions, and names a file that is no plugin."""
    (tmp_path / "onnxruntime_qnn.py").write_text(
        "def get_library_path(): return __file__\ndef get_ep_names(): return ['QNNExecutionProvider']"
    )
    code = 'print(raises(corten.ProviderError, corten.Session, models.relu(), providers="qnn"))'
    assert "install onnxruntime-qnn" in child.run(code)
    assert "cannot register" in child.run(code, cwd=tmp_path)


def test_the_package_that_is_advised_for_directml_is_taken_as_the_engine(tmp_path):
    with pytest.raises(corten.ProviderError, match="install onnxruntime-windowsml"):
        corten.Session(models.relu(), providers="directml")
    (capi := tmp_path / "onnxruntime" / "capi").mkdir(parents=True)
    (capi.parent / "__init__.py").touch()
    (capi / "libonnxruntime.so").symlink_to(corten.engine_info().path)
    (tmp_path / "onnxruntime_windowsml-1.30.0.202609102321.dist-info").mkdir()
    assert child.run("print(corten.engine_info().origin)", cwd=tmp_path) == "onnxruntime-windowsml"


def test_the_oldest_engine_sleeps_between_the_chunks_of_a_live_stream():
    folder = installed("onnxruntime-1.25", "onnxruntime==1.25.1")
    code = """
        session = corten.Session(models.large_mlp(), intra_threads=2, kernels="engine")
        time.sleep(0.5)
        idle = 0
        for _ in range(20):
            session.run(models.rows(8, 512))
            idle -= time.process_time()
            time.sleep(0.03)
            idle += time.process_time()
        assert idle < 0.05 * 20 * 0.03, idle
    """
    engine = next(folder.glob("onnxruntime/capi/libonnxruntime.so*"))
    child.run(code, env={"CORTEN_ENGINE": str(engine)})


def test_an_installed_gpu_build_is_the_engine_and_says_why_cuda_fails():
    folder = installed("onnxruntime-gpu", "onnxruntime-gpu==1.32.0")
    why = child.run(
        f"""
        sys.path.insert(0, "{folder}")
        assert corten.engine_info().origin == "onnxruntime-gpu"
        assert "CUDAExecutionProvider" in corten.available_providers()
        print(raises(corten.ProviderError, corten.Session, models.relu(), providers="cuda"))
        raises(corten.ProviderError, corten.Tensor, np.ones(1), "cuda")
        assert corten.Session(models.relu()).run(np.ones((1, 32), "f4"))["y"].sum() == 32
        assert "onnxruntime" not in sys.modules
        """,
        env={"CUDA_VISIBLE_DEVICES": ""},
        quiet=False,
    )
    assert "CUDAExecutionProvider" in why
    assert "libcu" in why or "CUDA failure" in why
