import hashlib
import pickle
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
import trustme

import child
import corten
import models
import peer
import real_models
import web

MODEL, ROW = models.mlp(32, 256, 1), {"x": models.rows(1, 32)}
HALF = len(MODEL) // 2


@pytest.fixture
def server():
    with web.serve() as server:
        server.routes["/m.onnx"] = MODEL
        server.model = f"{server.url}/m.onnx"
        yield server


def files(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def in_turn(*replies):
    replies = iter(replies)
    return lambda request: next(replies)(request)


def cut_short(request):
    request.reply(MODEL[:HALF], Content_Length=len(MODEL), ETag='"1"')


def stall(request):
    cut_short(request)
    time.sleep(5)


def test_a_second_load_needs_no_network(server):
    peer.assert_close(corten.Session(server.model).run(ROW), peer.outputs(MODEL, ROW))
    session = corten.Session.builder().with_intra_threads(1).commit_from_url(server.model)
    assert session.model_path == corten.download(server.model)
    assert session.model_path.read_bytes() == MODEL
    assert len(server.requests) == 1


def test_refresh_fetches_again_and_a_failed_one_keeps_the_old_model(server):
    corten.download(server.model)
    server.routes["/m.onnx"] = b"<html>down</html>"
    with pytest.raises(corten.ModelError, match="HTML"):
        corten.download(server.model, refresh=True)
    assert corten.download(server.model).read_bytes() == MODEL
    server.routes["/m.onnx"] = models.relu()
    assert corten.download(server.model, refresh=True).read_bytes() == models.relu()


def test_a_checksum_is_held_against_the_download_and_the_cached_file(server, cache):
    with pytest.raises(corten.DownloadError, match="sha256 is"):
        corten.download(server.model, sha256="0" * 64)
    assert files(cache) == []
    right = hashlib.sha256(MODEL).hexdigest().upper()
    corten.download(server.model, sha256=right).write_bytes(models.relu())
    assert corten.download(server.model, sha256=right).read_bytes() == MODEL
    with pytest.raises(corten.ConfigError, match="64 hexadecimal"):
        corten.download(server.model, sha256="abc")


def test_a_damaged_entry_is_fetched_again(server):
    corten.download(server.model).write_bytes(MODEL[:HALF])
    assert corten.download(server.model).read_bytes() == MODEL


@pytest.mark.parametrize("kind", ["chunked", "until closed"])
def test_replies_without_a_length(server, kind):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(it), it) for it in (MODEL[:HALF], MODEL[HALF:], b""))
    body, encoding = (chunks, "chunked") if kind == "chunked" else (MODEL, None)
    server.routes["/m.onnx"] = lambda it: it.reply(
        body, Content_Length=None, Transfer_Encoding=encoding
    )
    assert corten.download(server.model).read_bytes() == MODEL
    with pytest.raises(corten.DownloadError, match="max_bytes"):
        corten.download(server.model, refresh=True, max_bytes=HALF)


@pytest.mark.parametrize("first", [cut_short, stall])
def test_a_broken_reply_is_resumed(server, first):
    def rest(request):
        assert (request.headers["Range"], request.headers["If-Range"]) == (f"bytes={HALF}-", '"1"')
        request.reply(
            MODEL[HALF:], 206, Content_Range=f"bytes {HALF}-{len(MODEL) - 1}/{len(MODEL)}"
        )

    server.routes["/m.onnx"] = in_turn(lambda it: it.reply(status=503, Retry_After=0), first, rest)
    assert corten.download(server.model, timeout=0.3).read_bytes() == MODEL


def test_a_file_that_changed_midway_starts_over(server):
    server.routes["/m.onnx"] = in_turn(cut_short, lambda it: it.reply(models.relu()))
    assert corten.download(server.model).read_bytes() == models.relu()


@pytest.mark.parametrize(
    ("route", "error", "message", "requests"),
    [
        (None, corten.DownloadError, "404", 1),
        (cut_short, corten.DownloadError, f"after {HALF} of {len(MODEL)} bytes", 4),
        (
            lambda it: it.reply(status=302, Location="/m.onnx"),
            corten.DownloadError,
            "redirects",
            11,
        ),
        (
            lambda it: it.reply(status=302, Location="file:///m"),
            corten.DownloadError,
            "only http",
            1,
        ),
        (lambda it: it.reply(Content_Length=2**50), corten.DownloadError, "max_bytes", 1),
        (b"<!doctype html><p>Sign in", corten.ModelError, "an HTML page", 1),
        (MODEL[:HALF], corten.ModelError, "cut short", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_named_and_caches_nothing(server, cache, route, error, message, requests):
    server.routes["/m.onnx"] = route
    secret = server.model.replace("//", "//me:hunter2@") + "?token=hunter2"
    with pytest.raises(error, match=message) as raised:
        corten.Session(secret)
    assert server.model in str(raised.value)
    assert "hunter2" not in str(raised.value)
    assert (files(cache), len(server.requests)) == ([], requests)


def test_secrets_go_to_one_host_and_are_stored_nowhere(server, cache):
    with web.serve() as other:
        other.routes["/blob"] = MODEL
        server.routes["/m.onnx"] = lambda it: it.reply(status=307, Location="next")
        server.routes["/next"] = lambda it: it.reply(status=302, Location=f"{other.url}/blob")
        url = server.model.replace("//", "//me:hunter2@") + "?token=hunter2"
        session = corten.Session.builder().commit_from_url(url, headers={"X-Key": "hunter2"})
    for _, headers in server.requests:
        assert (headers["Authorization"], headers["X-Key"]) == ("Basic bWU6aHVudGVyMg==", "hunter2")
    assert "hunter2" not in str(other.requests[0][1])
    assert "Authorization" not in other.requests[0][1]
    stored = [bytes(it) + (it.read_bytes() if it.is_file() else b"") for it in cache.rglob("*")]
    assert not any(b"hunter2" in it for it in [*stored, pickle.dumps(session)])


def test_external_weights_come_from_beside_the_model(server, tmp_path):
    (tmp_path / "sub dir").mkdir()
    path = models.save_with_external_weights(MODEL, tmp_path / "m.onnx", "sub dir/w#1.bin")
    server.routes["/v1/m.onnx"] = path.read_bytes()
    with pytest.raises(corten.DownloadError, match=r"its weights.*404"):
        corten.download(f"{server.url}/v1/m.onnx")
    server.routes["/v1/sub%20dir/w%231.bin"] = (tmp_path / "sub dir/w#1.bin").read_bytes()
    peer.assert_close(corten.Session(f"{server.url}/v1/m.onnx").run(ROW), peer.outputs(MODEL, ROW))

    for location in ("../w.bin", "/w.bin", "a/../../w.bin"):
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        server.routes["/m.onnx"], server.requests[:] = model.SerializeToString(), []
        with pytest.raises(corten.ModelError, match="outside its folder"):
            corten.download(server.model)
        assert len(server.requests) == 1


@pytest.mark.linux
def test_certificates_are_checked_against_the_systems(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with web.serve(tls) as server:
        server.routes["/m.onnx"] = MODEL
        server.routes["/down"] = lambda it: it.reply(status=302, Location="http://127.0.0.1:1/")
        with pytest.raises(corten.DownloadError, match="certificate"):
            corten.download(f"{server.url}/m.onnx")
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert corten.download(f"{server.url}/m.onnx").read_bytes() == MODEL
        with pytest.raises(corten.DownloadError, match="not encrypted"):
            corten.download(f"{server.url}/down")


def test_the_proxy_of_the_scheme_is_used_unless_the_host_is_exempt(server, monkeypatch):
    with web.serve() as proxy:
        proxy.routes["/m.onnx"] = proxy.routes[server.model] = models.relu()
        monkeypatch.setenv("https_proxy", proxy.url)
        assert corten.download(server.model).read_bytes() == MODEL
        monkeypatch.setenv("http_proxy", proxy.url)
        assert corten.download(server.model, refresh=True).read_bytes() == models.relu()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert corten.download(server.model, refresh=True).read_bytes() == MODEL


def test_several_processes_fetch_once(server):
    server.routes["/m.onnx"] = lambda it: (time.sleep(1), it.reply(MODEL))
    code = f"import corten; print(corten.download({server.model!r}).stat().st_size)"
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: child.run(code, prelude=""), range(4))) == {str(len(MODEL))}
    assert len(server.requests) == 1


def test_ctrl_c_and_a_full_disk_leave_nothing_behind(server, cache):
    server.routes["/stall"] = stall
    child.run(f"""
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        raises(KeyboardInterrupt, corten.download, "{server.url}/stall")
        assert time.monotonic() - start < 3
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        assert "cannot write to the cache" in str(raises(corten.DownloadError, corten.download, "{server.model}"))
    """)
    assert files(cache) == []


def test_a_bar_shows_only_on_a_terminal(server):
    shown = child.run(f"""
        import io
        for is_terminal in (False, True):
            sys.stderr = type("Stream", (io.StringIO,), {{"isatty": lambda _: is_terminal}})()
            corten.download("{server.model}", refresh=True)
            print("100%" in sys.stderr.getvalue())
    """)
    assert shown.split() == ["False", "True"]


def test_minilm_loads_from_its_url():
    session = corten.Session(
        f"https://huggingface.co/{real_models.MINILM}/resolve/main/onnx/model.onnx"
    )
    [ours] = session.run(real_models.tokens(8)).values()
    [theirs] = peer.outputs(real_models.path("MiniLM"), real_models.tokens(8)).values()
    peer.assert_close(ours, theirs)
