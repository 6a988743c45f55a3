import hashlib
import pickle
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import trustme

import child
import corten
import models
import peer
import web

MODEL, ROW = models.mlp(32, 256, 1), {"x": models.rows(1, 32)}
HALF = len(MODEL) // 2
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize 128\n" % (b"0" * 64)


@pytest.fixture
def server():
    with web.serve() as server:
        server.routes["/m.onnx"] = MODEL
        server.model = f"{server.url}/m.onnx"
        yield server


@pytest.fixture
def weights(server, tmp_path):
    """The server's model keeps these in "/w.bin"."""
    path = models.save_with_external_weights(MODEL, tmp_path / "m.onnx", "w.bin")
    server.routes["/m.onnx"] = path.read_bytes()
    server.routes["/w.bin"] = (tmp_path / "w.bin").read_bytes()
    return server.routes["/w.bin"]


def sha256(content):
    return hashlib.sha256(content).hexdigest()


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
    right = sha256(MODEL).upper()
    corten.download(server.model, sha256=right).write_bytes(models.relu())
    assert corten.download(server.model, sha256=right).read_bytes() == MODEL
    with pytest.raises(corten.ConfigError, match="64 hexadecimal"):
        corten.download(server.model, sha256="abc")


@pytest.mark.parametrize("first", [{"sha256": sha256(MODEL)}, {}], ids=["checked", "unchecked"])
def test_a_newly_signed_url_finds_the_file_by_its_checksum(server, cache, first):
    path = corten.download(f"{server.model}?key=1", **first)
    assert corten.download(f"{server.model}?key=2", sha256=sha256(MODEL)) == path
    assert corten.download(f"{server.model}?key=1") == path
    assert (len(server.requests), files(cache).count("m.onnx")) == (1, 1)
    server.routes["/m.onnx"] = other = models.relu()
    assert corten.download(f"{server.model}?key=3", sha256=sha256(other)).read_bytes() == other
    assert corten.download(f"{server.url}/moved.onnx", sha256=sha256(other)).read_bytes() == other


def test_a_checksum_does_not_vouch_for_weights_elsewhere(server, weights):
    def fetched(end):
        path = corten.download(server.url + end, sha256=sha256(server.routes["/m.onnx"]))
        return path.with_name("w.bin").read_bytes()

    assert fetched("/m.onnx?version=1&X-Amz-Signature=a&se=1") == weights
    server.routes["/w.bin"] = server.routes["/tuned/w.bin"] = tuned = weights[::-1]
    server.routes["/tuned/m.onnx"] = server.routes["/m.onnx"]
    assert fetched("/m.onnx?X-Amz-Signature=b&version=1&se=2") == weights
    assert fetched("/m.onnx?version=2&X-Amz-Signature=c") == tuned
    assert fetched("/tuned/m.onnx?version=1") == tuned


def test_workers_with_their_own_signatures_fetch_once(server):
    server.routes["/m.onnx"] = lambda it: (time.sleep(0.2), it.reply(MODEL))
    urls = [f"{server.model}?sig={worker}" for worker in range(4)]
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(lambda url: corten.download(url, sha256=sha256(MODEL)), urls))
    assert (len(paths), len(server.requests)) == (1, 1)


@pytest.mark.parametrize(
    ("impostor", "message"),
    [
        (POINTER, "Git LFS pointer"),
        (b"\n<!doctype html>" + b"<p>Sign in" * 10_000, "sign-in page"),
        (b'{"error": "try later"}', "JSON document"),
        (bytes(1000), "cut short"),
        (b"", "cut short"),
    ],
    ids=["pointer", "page", "error", "part", "nothing"],
)
def test_what_is_not_the_weights_is_never_cached(server, cache, weights, impostor, message):
    server.routes["/w.bin"] = impostor
    with pytest.raises(corten.ModelError, match=rf'its weights "w\.bin" .*{message}'):
        corten.download(server.model)
    assert files(cache) == []
    server.routes["/w.bin"] = weights
    # As an earlier release would have left it.
    corten.download(server.model).with_name("w.bin").write_bytes(impostor)
    assert corten.download(server.model).with_name("w.bin").read_bytes() == weights


def test_weights_of_a_pointers_size_or_a_pages_looks(server, tmp_path):
    model = models.dense(np.zeros((len(POINTER) // 4, 1)))
    path = models.save_with_external_weights(model, tmp_path / "m.onnx", "w.bin")
    assert (tmp_path / "w.bin").stat().st_size == len(POINTER)
    server.routes.update({"/m.onnx": path.read_bytes(), "/w.bin": POINTER})
    with pytest.raises(corten.ModelError, match="Git LFS pointer"):
        corten.download(server.model)
    server.routes["/w.bin"] = odd = b"<" * len(POINTER)
    assert corten.download(server.model).with_name("w.bin").read_bytes() == odd


def test_only_a_compressed_reply_is_refused_for_its_encoding(server):
    for coding in ("", "Identity", "aws-chunked", "identity, AWS-chunked", "utf-8"):
        server.routes["/m.onnx"] = lambda it, how=coding: it.reply(MODEL, Content_Encoding=how)
        assert corten.download(server.model, refresh=True).read_bytes() == MODEL
    server.routes["/m.onnx"] = lambda it: it.reply(MODEL, Content_Encoding="aws-chunked, GZip")
    with pytest.raises(corten.DownloadError, match='encoded as "GZip"'):
        corten.download(server.model, refresh=True)


@pytest.mark.parametrize(
    ("tag", "checksum", "has_length"), [('"1"', None, True), (None, sha256(MODEL), False)]
)
def test_drops_do_not_count_while_there_is_progress(server, tag, checksum, has_length):
    size, step = len(MODEL), len(MODEL) // 5 + 1

    def a_fifth(request):
        if not (asked := request.headers["Range"]):
            return request.reply(MODEL[:step], Content_Length=size, ETag=tag)
        start = int(asked.removeprefix("bytes=").removesuffix("-"))
        length, part = size - start if has_length else None, f"bytes {start}-{size - 1}/{size}"
        request.reply(MODEL[start : start + step], 206, Content_Length=length, Content_Range=part)

    server.routes["/m.onnx"] = a_fifth
    assert corten.download(server.model, sha256=checksum).read_bytes() == MODEL
    assert len(server.requests) == 5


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
        monkeypatch.setenv("NO_PROXY", "*")
        for exempt in ("127.0.0.1", "127.0.0.0/8", "a.test 127.0.0.0/31", ""):
            monkeypatch.setenv("no_proxy", exempt)
            assert corten.download(server.model, refresh=True).read_bytes() == MODEL
        monkeypatch.setenv("no_proxy", "127.0.0.2/31")
        assert corten.download(server.model, refresh=True).read_bytes() == models.relu()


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
