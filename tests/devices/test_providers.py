import os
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


def test_an_installed_gpu_build_is_the_engine_and_says_why_cuda_fails():
    folder = real_models.CACHE / "onnxruntime-gpu"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target"]
        subprocess.run([*pip, f"{folder}.part", "onnxruntime-gpu==1.32.0"], check=True)
        os.rename(f"{folder}.part", folder)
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
