"""The links of a `huggingface_hub` cache, whose repositories may share their blobs."""

import os

import pytest

import corten
import models
import peer

pytestmark = pytest.mark.linux

MODEL, ROW = models.small_mlp(), {"x": models.rows(1, 32)}
OWN = "hub/models--a--b/blobs"
SHARED_MODEL, SHARED_WEIGHTS = "hub/blobs/1f/" + "1f" * 32, "hub/blobs/2e/" + "2e" * 32


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def snapshot(root, model_at, weights_at):
    """Gives the model's path in a snapshot. Its files are really at those two places."""
    folder = root / "hub/models--a--b/snapshots/0123/onnx"
    models.save_with_external_weights(MODEL, root / "model.onnx")
    for name, etag, place in [("model.onnx", "aa", model_at), ("weights.bin", "bb", weights_at)]:
        (root / place).parent.mkdir(parents=True, exist_ok=True)
        (root / name).rename(root / place)
        if place != f"{OWN}/{etag}":
            link(root / OWN / etag, root / place)
        link(folder / name, root / OWN / etag)
    return folder / "model.onnx"


@pytest.mark.parametrize("model_at", [f"{OWN}/aa", SHARED_MODEL])
@pytest.mark.parametrize("weights_at", [f"{OWN}/bb", SHARED_WEIGHTS])
def test_either_file_may_be_a_shared_blob(tmp_path, model_at, weights_at):
    path = snapshot(tmp_path, model_at, weights_at)
    link(tmp_path / "current", path.parent)
    for source in (path, tmp_path / "current/model.onnx"):
        peer.assert_close(corten.Session(source).run(ROW), peer.outputs(MODEL, ROW))


@pytest.mark.parametrize("model_at", [f"{OWN}/aa", SHARED_MODEL])
@pytest.mark.parametrize(
    "weights_at",
    [
        "private",
        "hub/notes",
        "hub/blobs/notes",
        "hub/blobs/2e/notes",
        "hub/models--c--d/blobs/bb",
        SHARED_WEIGHTS.replace("hub", "elsewhere"),
    ],
)
def test_a_link_to_anywhere_else_is_refused(tmp_path, model_at, weights_at):
    with pytest.raises(corten.ModelError, match="outside its folder"):
        corten.Session(snapshot(tmp_path, model_at, weights_at))
