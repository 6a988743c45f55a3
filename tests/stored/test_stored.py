"""What a released corten wrote still opens. Each sample holds `models.mlp(4, 3)`."""

import hashlib
import pickle
import shutil
from pathlib import Path

import corten
import models
import peer
import web

SAMPLES, ROW = Path(__file__).with_name("0.1.0"), {"x": models.rows(2, 4)}
EXPECTED = peer.outputs(models.mlp(4, 3), ROW)


def test_a_pickled_session():
    session = pickle.loads((SAMPLES / "session.pickle").read_bytes())
    peer.assert_close(session.run(ROW), EXPECTED)
    assert [session.config[it] for it in ("max_queue", "precision")] == [7, "highest"]


def test_the_download_cache(cache, monkeypatch):
    shutil.copytree(SAMPLES / "cache", cache)
    for path in (cache, *cache.rglob("*")):
        path.chmod(0o700)
    url = "http://127.0.0.1:37873/m.onnx"
    checksum = hashlib.sha256(next(cache.rglob("m.onnx")).read_bytes()).hexdigest()
    # Its server is gone, so a miss would get this proxy's 404.
    with web.serve() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "elsewhere.test")
        peer.assert_close(corten.Session(url).run(ROW), EXPECTED)
        assert corten.download(f"{url}?sig=new", sha256=checksum) == corten.download(url)
