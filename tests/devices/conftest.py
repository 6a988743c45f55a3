import functools
import os

import pytest

import corten
import models

# `make test-gpu` names the device that must work. Otherwise one that does not is skipped.
REQUIRED = os.environ.get("CORTEN_TEST_DEVICES", "").split()


@functools.cache
def problem(name):
    try:
        corten.Session(models.relu(), providers=name).run(models.rows(1, 32))
    except corten.ProviderError as error:
        return str(error)
    return None


@pytest.fixture(params=REQUIRED or ["webgpu", "cuda"])
def device(request):
    if not REQUIRED and problem(request.param):
        pytest.skip(problem(request.param))
    return request.param
