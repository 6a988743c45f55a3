import contextlib
import sys

import pytest
from hypothesis import HealthCheck, settings

import corten

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("peer", "child")


def pytest_runtest_setup(item):
    if sys.platform != "linux" and item.get_closest_marker("linux"):
        pytest.skip("needs Linux")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test has a cache of its own."""
    folder = tmp_path_factory.mktemp("cache") / "corten"
    monkeypatch.setenv("CORTEN_CACHE", str(folder))
    return folder


def levels():
    """The instruction sets at which this CPU can run corten's kernels, widest first."""
    for name in ("avx512", "avx2", "neon"):
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(corten.ConfigError):
            patch.setenv("CORTEN_KERNEL_LEVEL", name)
            yield corten._corten.kernel_level()


LEVELS = [*levels()]


@pytest.fixture(params=LEVELS)
def level(request, monkeypatch):
    """Each of them in turn, whether or not it is the default."""
    monkeypatch.setenv("CORTEN_KERNEL_LEVEL", request.param)
    return request.param


@pytest.fixture
def never_falls_back(caplog):
    yield
    assert not [it for it in caplog.get_records("call") if "corten's kernels" in it.getMessage()]


@pytest.fixture
def some_level(monkeypatch):
    monkeypatch.setenv("CORTEN_KERNEL_LEVEL", next(iter(LEVELS), None) or pytest.skip("no kernels"))
