import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import child
import real_models

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_the_engine_its_notices_and_the_stubs():
    [wheel] = ROOT.glob("dist/*.whl")
    assert "-cp314-abi3-" in wheel.name
    names = "\n".join(zipfile.ZipFile(wheel).namelist())
    for part in (
        "engine/libonnxruntime.so",
        "engine/LICENSE",
        "engine/ThirdPartyNotices",
        "_corten.pyi",
        "py.typed",
        "NOTICE",
    ):
        assert part in names


def test_auditwheel_agrees_with_the_tag():
    [wheel] = ROOT.glob("dist/*.whl")
    report = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
    assert wheel.stem.endswith(re.search(r'platform\s+tag:\s+"(.*?)"', report)[1])


def test_the_sdist_holds_what_builds_it(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "maturin", "sdist", "--out", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    with tarfile.open(next(tmp_path.iterdir())) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"build.rs", "Cargo.lock", "src/lib.rs", "python/corten/cli/run.py"} <= names
    assert {"kernels/forwarder.rs", "kernels/src/lib.rs"} <= names


def test_a_first_run_imports_only_numpy():
    imported = child.run(
        f"""
        import sys
        before = set(sys.modules)
        import corten
        corten.Session("{real_models.path("magika")}").run({{"bytes": [[1] * 2048]}})
        print(*sorted({{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names))
        """,
        prelude="",
    )
    assert imported == "corten numpy"
