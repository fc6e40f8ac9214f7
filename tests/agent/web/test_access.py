import base64
import http.client
import socket
import ssl
import subprocess
from contextlib import closing

import bcrypt
import pytest
import trustme

from htl_agent.core.address import Address
from htl_agent.core.errors import InputError
from htl_agent.daemon.checks import run_checks
from htl_agent.daemon.config import Config
from htl_agent.web.client import AgentClient
from htl_agent.web.gate import Gate
from htl_agent.web.server import Page, WebServer

HASH = bcrypt.hashpw("sésame".encode(), bcrypt.gensalt(4)).decode().replace("$2b$", "$2y$")
USERS = f"basic_auth_users:\n  scraper: {HASH}\n"
TLS = "tls_server_config:\n  cert_file: cert.pem\n  key_file: key.pem\n"
PAGES = {
    "/metrics": Page("text/plain", lambda _: b"open"),
    "/status": Page("text/plain", lambda _: b"flows", private=True),
}


def issue(folder):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return authority, ssl.create_default_context(cafile=folder / "ca.pem")


def serve(folder, config):
    (folder / "web.yml").write_text(config)
    return closing(WebServer(Address("127.0.0.1", 0), PAGES, Gate(folder / "web.yml")))


def ask(web, path, tls=None, login=None, **headers):
    if login is not None:
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    connection = (
        http.client.HTTPSConnection(*web.address, context=tls)
        if tls
        else http.client.HTTPConnection(*web.address)
    )
    with closing(connection):
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_every_page_takes_the_password_and_then_lists_connections_to_anyone(tmp_path):
    with serve(tmp_path, USERS) as web:
        assert ask(web, "/status", login="scraper:sésame", Host="web1.example") == 200
        for wrong in None, "", "scraper:open", "nobody:sésame", "scraper:" + "x" * 200:
            assert ask(web, "/metrics", login=wrong) == 401
        assert ask(web, "/metrics", Authorization="Basic é") == 401


def test_tls_with_a_certificate_that_is_renewed_while_it_runs(tmp_path):
    _, trusting_the_first = issue(tmp_path)
    with serve(tmp_path, TLS + USERS) as web:
        assert ask(web, "/metrics", trusting_the_first, "scraper:sésame") == 200
        with pytest.raises((OSError, http.client.HTTPException)):
            ask(web, "/metrics")
        _, trusting_the_second = issue(tmp_path)
        assert ask(web, "/metrics", trusting_the_second, "scraper:sésame") == 200
        client = AgentClient(web.address, tmp_path / "web.yml", "scraper:sésame")
        assert client.get("/status") == (200, b"flows")


def test_a_client_certificate_logs_in(tmp_path):
    authority, tls = issue(tmp_path)
    config = f"{TLS}  client_ca_file: ca.pem\n  client_auth_type: VerifyClientCertIfGiven\n"
    with serve(tmp_path, config) as web:
        assert ask(web, "/status", tls, Host="web1.example") == 403
        authority.issue_cert("prometheus.example").configure_cert(tls)
        assert ask(web, "/status", tls, Host="web1.example") == 200


@pytest.mark.parametrize("rewritten", ["", "basic_auth_users: ["])
def test_a_file_caught_half_written_does_not_open_the_gate(tmp_path, rewritten):
    with serve(tmp_path, USERS) as web:
        (tmp_path / "web.yml").write_text(rewritten)
        assert ask(web, "/metrics") == 401


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("basic_auth_user: {}", "unknown field `basic_auth_user`"),
        ("basic_auth_users: {scraper: hunter2}", "scraper needs a bcrypt hash"),
        ("basic_auth_users:\n  scraper: 'hunter2\n", "line 3: not valid YAML"),
        (TLS.replace("key.pem", "gone.pem"), "gone.pem: No such file"),
        (TLS.replace("key.pem", "cert.pem"), "not PEM certificates and their unencrypted key"),
        (f"{TLS}  client_ca_file: ca.pem", "set together"),
        ("basic_auth_users:\n  scraper:\n", "scraper needs a bcrypt hash"),
        ("tls_server_config: {cert_flie: cert.pem}", "unknown field `cert_flie`"),
        ("tls_server_config: {key: hunter2}", "key is not supported: put it in a file"),
        (f"{TLS}  client_auth_type: RequireAnyClientCert", "is not supported: use one of"),
        (f"{TLS}  min_version: TLS10\n  max_version: TLS11", "before TLS12 are not supported"),
        (f"{TLS}  cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]", "RC4_128_SHA is unknown"),
        (TLS.replace("cert.pem", "/dev/zero"), "cert_file /dev/zero: not a regular file"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_secrets(tmp_path, config, cause):
    issue(tmp_path)
    with pytest.raises(InputError, match=cause) as refusal:
        serve(tmp_path, config)
    assert "hunter2" not in str(refusal.value)


def test_a_file_cut_short_does_not_stop_asking_for_client_certificates(tmp_path):
    _, tls = issue(tmp_path)
    config = f"{TLS}  client_ca_file: ca.pem\n  client_auth_type: RequireAndVerifyClientCert\n"
    with serve(tmp_path, config) as web:
        (tmp_path / "web.yml").write_text(TLS)
        with pytest.raises((OSError, http.client.HTTPException)):
            ask(web, "/metrics", tls)


def test_the_gate_is_not_open_even_while_it_reads_an_emptied_file(tmp_path):
    served = []

    class Watched(Gate):
        def __setattr__(self, name, value):
            served.extend([value] if name == "access" and value else [])
            super().__setattr__(name, value)

    (tmp_path / "web.yml").write_text(USERS)
    gate = Watched(tmp_path / "web.yml")
    (tmp_path / "web.yml").write_text("")
    gate.refresh()
    assert [list(access.users) for access in served] == [[b"scraper"]]


def test_a_connection_in_the_clear_does_not_outlast_switching_tls_on(tmp_path):
    issue(tmp_path)
    with serve(tmp_path, "") as web, closing(http.client.HTTPConnection(*web.address)) as client:

        def is_kept():
            client.request("GET", "/metrics")
            response = client.getresponse()
            response.read()
            return not response.will_close

        assert is_kept()
        (tmp_path / "web.yml").write_text(TLS)
        web.gate = Gate(tmp_path / "web.yml")
        assert not is_kept()


def test_check_does_not_fail_an_agent_that_requires_client_certificates(tmp_path):
    issue(tmp_path)
    text = f"{TLS}  client_ca_file: ca.pem\n  client_auth_type: RequireAndVerifyClientCert\n"
    with serve(tmp_path, text) as web:
        config = Config(str(web.address), tmp_path / "web.yml", tmp_path)
        assert next(it for it in run_checks(config) if it.check == "listen").status == "note"


@pytest.mark.needs("promtool")
@pytest.mark.parametrize(
    "config",
    [
        "basic_auth_users:\nhttp_server_config:\ntls_server_config:\n",
        "# nothing yet\n",
        "tls_server_config: {cert_file: '', key_file: '', min_version: TLS12}",
        "http_server_config: {http2: no, headers: {X-XSS-Protection: 0}}",
        "http_server_config:\n  headers: ~\n",
        f"basic_auth_users: {{1234: {HASH}, scraper: {HASH}}}",
        f"{TLS}  client_auth_type: ''\n  client_ca_file:\n  cipher_suites: []",
        f"{TLS}  client_auth_type: RequestClientCert\n  min_version: TLS10",
        f"{TLS}  curve_preferences: [X25519, CurveP256]\n  prefer_server_cipher_suites: false",
        f"{TLS}  cipher_suites: [TLS_AES_128_GCM_SHA256]",
    ],
)
def test_what_promtool_passes_is_served(tmp_path, config):
    _, tls = issue(tmp_path)
    with serve(tmp_path, config) as web:
        subprocess.run(["promtool", "check", "web-config", tmp_path / "web.yml"], check=True)
        assert ask(web, "/metrics", tls if TLS in config else None, "scraper:sésame") == 200


@pytest.mark.parametrize(
    ("suite", "agreed"),
    [
        ("AES_128_GCM_SHA256", "AES128-GCM-SHA256"),
        ("CHACHA20_POLY1305_SHA256", "CHACHA20-POLY1305"),
        ("AES_256_CBC_SHA", "AES256-SHA"),
    ],
)
def test_only_the_named_cipher_suite_is_agreed(tmp_path, suite, agreed):
    _, tls = issue(tmp_path)
    tls.set_ciphers("DEFAULT")
    config = f"{TLS}  max_version: TLS12\n  cipher_suites: [TLS_ECDHE_ECDSA_WITH_{suite}]"
    with (
        serve(tmp_path, config) as web,
        tls.wrap_socket(socket.create_connection(web.address), server_hostname="127.0.0.1") as it,
    ):
        assert it.cipher()[0] == f"ECDHE-ECDSA-{agreed}"
