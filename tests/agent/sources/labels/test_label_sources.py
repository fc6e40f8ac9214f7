import base64
import http.server
import json
import math
import socket
import ssl
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
import trustme

from htl_agent.core.grid import Grid
from htl_agent.sources.labels.feed import attempt, remote_source
from htl_agent.sources.labels.network import Endpoint
from htl_agent.sources.labels.settings import LabelSettings
from htl_agent.sources.labels.source import LabelError, Measured
from tests.support.programs import free_port, wait_for

SECRET = "hunter2-secret"


def source(resume_after=0.0, **settings):
    settings = LabelSettings(**{"timeout_seconds": 30} | settings)
    return closing(remote_source(settings, Grid(), "kv", "web1", resume_after))


def read(**settings):
    with source(**settings) as opened:
        return attempt(opened)


def reasons(readings):
    return [it.reason if isinstance(it, LabelError) else "label" for it in readings]


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret").write_text(SECRET + "\n")
    return tmp_path / "secret"


@contextmanager
def web_server(tls=None):
    seen, release = [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers["Authorization"]))
            if self.path == "/hang":
                release.wait(60)
                return
            self.send_response({"/broken": 503, "/moved": 302}.get(self.path, 200))
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", "99" if self.path == "/cut" else "2")
            self.end_headers()
            time.sleep(0.1 * (self.path == "/slow"))
            self.wfile.write(b"ok")

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}", seen
        finally:
            release.set()
            server.shutdown()


@contextmanager
def running(command, port, folder):
    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, **quiet) as process:
        try:
            wait_for(listens, command[0])
            yield
        finally:
            process.kill()


def test_only_what_changes_a_labels_meaning_changes_its_measure():
    query = {"prometheus": "http://p", "query": "avg(a) / 2"}
    probe = {"probe": "redis://kv"}
    unlike = [query, query | {"query": "max(a) / 2"}, query | {"unit": "ms"}, {"push": True}]
    unlike += [probe, probe | {"operation": "write"}, {"probe": "redis://db"}]
    alike = [query | {"query": "avg(a)/2\n", "interval_seconds": 5}, probe | {"operation": "read"}]
    assert len({LabelSettings(**it).measure for it in unlike}) == len(unlike)
    assert len({LabelSettings(**it).measure for it in unlike + alike}) == len(unlike)


def test_an_http_probe_times_the_body_too_and_uses_no_proxy(monkeypatch):
    with web_server() as (url, _), web_server() as (proxy, proxied):
        monkeypatch.setenv("http_proxy", proxy)
        (label,) = read(probe=f"{url}/slow")
    assert label.value >= 0.1
    assert not proxied


@pytest.mark.parametrize("path", ["/broken", "/moved", "/cut"])
def test_a_bad_reply_is_no_label_and_no_redirect_is_followed(path):
    with web_server() as (url, seen):
        assert reasons(read(probe=url + path)) == ["error_reply"]
    assert seen == [(path, None)]


def test_a_time_out_and_a_refusal_are_no_labels():
    with web_server() as (url, _):
        assert reasons(read(probe=f"{url}/hang", timeout_seconds=0.2)) == ["timeout"]
        assert reasons(read(probe=url.replace("http", "tcp"))) == ["label"]
        assert reasons(read(prometheus=url, query="up")) == ["error_reply"]
    for scheme in ("http", "tcp", "redis"):
        (error,) = read(probe=f"{scheme}://127.0.0.1:{free_port()}")
        assert error.reason == "unreachable"


def test_only_what_would_fail_a_client_is_an_outage_and_a_time_out_is_a_lower_bound():
    with web_server() as (url, _):
        (hung,) = read(probe=f"{url}/hang", timeout_seconds=0.2)
        broken, moved = (read(probe=url + path)[0] for path in ("/broken", "/moved"))
    (refused,) = read(probe=f"http://127.0.0.1:{free_port()}")
    assert [it.is_outage for it in (hung, broken, refused, moved)] == [True, True, True, False]
    assert (hung.lower_bound[1:], broken.lower_bound) == ((0.2, True), None)


def test_logins_come_from_files_and_certificates_are_checked(tmp_path, secret):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    with web_server(tls) as (url, seen):
        (refused,) = read(probe=f"{url}/?key={SECRET}", token_file=secret)
        assert "certificate" in str(refused)
        assert SECRET not in str(refused)
        read(probe=url, ca_file=ca_file, token_file=secret)
        read(probe=url, ca_file=ca_file, username="htl", password_file=secret)
    basic = base64.b64encode(f"htl:{SECRET}".encode()).decode()
    assert [login for _, login in seen] == [f"Bearer {SECRET}", f"Basic {basic}"]


@pytest.mark.needs("redis-server", "redis-cli")
def test_redis_probes(tmp_path, secret):
    port = free_port()
    url = f"redis://127.0.0.1:{port}"

    def cli(*words):
        command = ["redis-cli", "-p", str(port), "--no-auth-warning", "-a", SECRET, *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with running([*command, "--requirepass", SECRET], port, tmp_path):
        assert "NOAUTH" in str(read(probe=url)[0])
        (wrong,) = read(probe=url, username="nobody", password_file=secret)
        assert str(wrong).endswith("AUTH got WRONGPASS")
        assert reasons(read(probe=url, password_file=secret)) == ["label"]
        for database, outcome in (0, "label"), (3, "label"), (99, "error_reply"):
            assert reasons(read(probe=f"{url}/{database}", password_file=secret)) == [outcome]
        read(probe=f"{url}/3", password_file=secret, operation="write")
        assert cli("-n", "3", "KEYS", "*") == ["htl-agent:probe:web1:kv"]
        assert cli("KEYS", "*") == []

        write = {"probe": url, "password_file": secret, "operation": "write"}
        with source(**write, timeout_seconds=1) as writer:
            wait_for(lambda: reasons(attempt(writer)) == ["label"], "a write")
            assert cli("KEYS", "*") == ["htl-agent:probe:web1:kv"]
            assert 0 < int(cli("PTTL", "htl-agent:probe:web1:kv")[0]) <= 10_000
            assert reasons(read(probe=url, password_file=secret)) == ["label"]

            cli("CLIENT", "PAUSE", "60000", "WRITE")
            assert reasons(attempt(writer)) == ["timeout"]
            cli("CLIENT", "UNPAUSE")
            cli("CONFIG", "SET", "maxmemory", "1")
            # On the old connection, the paused write's late OK would be read as this one's.
            assert reasons(attempt(writer)) in (["error_reply"], ["timeout"])


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Two series, scraped every 15 s from 20 minutes ago until 3 minutes ago."""
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    start = int(time.time()) // 15 * 15 - 1207
    samples = [Measured(start + 15 * n, 0.01 + n / 1000) for n in range(69)]
    lines = [f'latency{{shard="{s}"}} {value} {at}' for s in "ab" for at, value, _ in samples]
    lines += ["# TYPE steady gauge", *(f'steady{{shard="a"}} 0.095 {it.time}' for it in samples)]
    (folder / "past.txt").write_text("\n".join(["# TYPE latency gauge", *lines, "# EOF\n"]))
    (folder / "config.yml").write_text(json.dumps({"scrape_configs": []}))
    blocks = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "past.txt", "data"]
    subprocess.run(blocks, cwd=folder, check=True, capture_output=True)
    files = ["--config.file=config.yml", "--storage.tsdb.path=data"]
    with running(["prometheus", *files, f"--web.listen-address=127.0.0.1:{port}"], port, folder):
        url = f"http://127.0.0.1:{port}"
        wait_for(lambda: reasons(read(probe=f"{url}/-/ready")) == ["label"], "its database")
        yield url, samples


@pytest.fixture
def clock(monkeypatch):
    """The query's own: set `now`."""
    clock = SimpleNamespace(now=0.0, time=lambda: clock.now)
    monkeypatch.setattr("htl_agent.sources.labels.prometheus.time", clock)
    return clock


def read_at(moments, clock, opened):
    readings = []
    for clock.now in moments:
        readings += attempt(opened)
    return readings


@pytest.mark.needs("prometheus", "promtool")
class TestPrometheus:
    @pytest.mark.parametrize("step", [0.3, 15])
    def test_no_phase_of_the_step_repeats_or_loses_a_sample(self, prometheus, clock, step):
        url, samples = prometheus
        query = {"query": 'latency{shard="a"}', "interval_seconds": step}
        for phase in range(30):
            start = samples[5].time + step * phase / 30
            moments = [start, start, start + step / 4, start + step, samples[9].time - 1]
            with source(prometheus=url, backfill_minutes=5, **query) as opened:
                readings = read_at([*moments, samples[9].time + 14], clock, opened)
            assert readings == samples[:10], phase

    def test_after_the_clock_is_set_back_it_reads_on_from_the_new_time(self, prometheus, clock):
        url, samples = prometheus
        with source(prometheus=url, query='latency{shard="a"}') as opened:
            assert read_at([samples[50].time + 14], clock, opened) == samples[:51]
            moments = [sample.time + 14 for sample in samples[10:15]]
            assert read_at(moments, clock, opened) == samples[11:15]

    @pytest.mark.parametrize("step", [1, 15])
    def test_back_fill_gives_each_sample_once_at_its_own_time(self, prometheus, step):
        url, samples = prometheus
        query = 'latency{shard="a"} # the first shard'
        with source(prometheus=url, query=query, interval_seconds=step) as opened:
            readings = attempt(opened)
            assert [it for it in readings if isinstance(it, Measured)] == samples
            assert "stale" in reasons(readings)
            assert "label" not in reasons(attempt(opened))

    def test_it_resumes_after_the_last_label(self, prometheus):
        url, samples = prometheus
        readings = read(prometheus=url, query='latency{shard="a"}', resume_after=samples[9].time)
        assert [it for it in readings if isinstance(it, Measured)] == samples[10:]

    def test_a_computed_value_stops_soon_after_its_samples(self, prometheus):
        url, samples = prometheus
        readings = read(prometheus=url, query="avg(latency)")
        labels = [it for it in readings if isinstance(it, Measured)]
        assert math.isclose(labels[0].value, samples[0].value)
        assert samples[-1].time < labels[-1].time <= samples[-1].time + 90

    @pytest.mark.parametrize(
        "query", ["steady", "avg(steady)", "max_over_time(steady[1m])", "max(absent_one or steady)"]
    )
    def test_a_value_that_stands_still_counts_while_it_is_scraped(self, prometheus, query):
        url, samples = prometheus
        labels = [it for it in read(prometheus=url, query=query) if isinstance(it, Measured)]
        assert len(samples) <= len(labels) <= len(samples) + 5

    def test_a_query_whose_scrape_times_cannot_be_had_still_gives_labels(self, prometheus):
        readings = read(prometheus=prometheus[0], query='max({__name__=~"steady|latency"})')
        assert reasons(readings).count("label") >= len(prometheus[1])

    @pytest.mark.parametrize(
        ("query", "reason", "words"),
        [
            ("latency", "invalid", "2 series"),
            ("avg(latency) * 0 / 0", "no_value", "nan"),
            ("avg(latency) / 0", "no_value", "inf"),
            ("nothing", "no_value", "no series"),
            ("avg(", "error_reply", "parse error"),
        ],
    )
    def test_a_query_that_gives_no_label_says_why(self, prometheus, query, reason, words):
        readings = read(prometheus=prometheus[0], query=query)
        assert "label" not in reasons(readings)
        assert readings[0].reason == reason
        assert words in str(readings[0])


def test_an_answer_that_a_paused_agent_reads_late_is_no_time_out():
    endpoint = Endpoint(LabelSettings(probe="tcp://127.0.0.1:1", timeout_seconds=30))
    with pytest.raises(TimeoutError):
        endpoint.since(time.monotonic() - 31)
    with pytest.raises(LabelError, match="paused") as raised:
        endpoint.since(time.monotonic() - 300)
    assert not raised.value.is_outage
