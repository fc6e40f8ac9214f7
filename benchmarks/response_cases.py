"""Traffic of many kinds at once, each to a port of its own."""

from typing import NamedTuple

from benchmarks import real_servers
from tests.support.request_load import Http, Https, Lines, Load, Postgres, Redis, SleepyServer


class Case(NamedTuple):
    name: str
    port: int
    load: Load | None  # None where there must be no figure
    may_have_none: bool = False


def start_cases(stack, server, client, address, folder):
    """`server` and `client` are namespaces, and `address` is the server's."""
    tls = Https(real_servers.certificate(folder))
    polite = Https(real_servers.certificate(folder), says_goodbye=True)
    each = {"kept": False, "clients": 4}
    plan = [
        ("nginx, 2 ms", "", Http(), 0.002, {}),
        ("nginx, 10 ms", "", Http(), 0.01, {"pause": 0.4}),
        ("nginx, 100 ms", "", Http(), 0.1, {}),
        ("nginx, 500 ms", "", Http(), 0.5, {}),
        ("nginx, 2 s", "", Http(), 2, {"pause": 1}),
        ("nginx, 30 ms, a connection each", "", Http(), 0.03, each),
        ("nginx, 1.5 s, a connection each", "", Http(), 1.5, each),
        ("nginx, 30 ms, back to back", "", Http(), 0.03, {"pause": 0, "clients": 2}),
        ("nginx, 2 s, back to back", "", Http(), 2, {"pause": 0}),
        ("nginx, 100 ms, 300 kB", "", Http("/large"), 0.1, {"pause": 0.6}),
        ("nginx TLS, 20 ms", "ssl", tls, 0.02, {"pause": 0.4}),
        ("nginx TLS, 1 s", "ssl", tls, 1, {}),
        ("nginx TLS, 100 ms, back to back", "ssl", tls, 0.1, {"pause": 0, "clients": 3}),
        ("nginx TLS, 200 ms, a connection each", "ssl", tls, 0.2, each | {"pause": 0.8}),
        ("nginx TLS, the same with close_notify", "ssl", polite, 0.2, each | {"pause": 0.8}),
        ("Redis, GET", "redis", Redis("GET key"), 0, {}),
        ("Redis, 5 ms", "redis", Redis(), 0.005, {"pause": 0.4}),
        ("Redis, 20 ms", "redis", Redis(), 0.02, {"pause": 0.6}),
        ("Redis, 20 ms, back to back", "redis", Redis(), 0.02, {"pause": 0, "clients": 3}),
        ("PostgreSQL, 15 ms", "postgres", Postgres(), 0.015, {"pause": 0.4}),
        ("PostgreSQL, 300 ms", "postgres", Postgres(), 0.3, {}),
        (
            "PostgreSQL, 60 ms, back to back",
            "postgres",
            Postgres(),
            0.06,
            {"pause": 0, "clients": 2},
        ),
        ("A server that speaks first, a connection each", "greets", Greeted(), 0.05, each),
        ("Long polls of 5 s", "", Http(), 5, {"pause": 0, "spread": 0}),
        ("Server-sent events", "", Http("/events"), 0.3, {"clients": 2}),
        ("BLPOP", "redis", Redis("BLPOP queue 0"), 0, {"clients": 3}),
    ]
    http2 = [
        ("HTTP/2, 10 streams back to back", "-m 10"),
        ("HTTP/2, overlapping at 20 a second", "-m 10 --rps 20"),
    ]
    first_http2 = 8000 + len(plan)
    ports = {port: it[1] for port, it in enumerate(plan, 8000) if it[1] in ("", "ssl")}
    ports |= {port: "ssl http2" for port, _ in enumerate(http2, first_http2)}
    stack.enter_context(real_servers.nginx(server, folder, ports))
    for port, (_, kind, *_) in enumerate(plan, 8000):
        if kind == "greets":
            stack.enter_context(SleepyServer(server, (address, port), b"hello\n"))
        elif kind in ("redis", "postgres"):
            stack.enter_context(getattr(real_servers, kind)(server, folder, port))

    cases = []
    for port, (name, _, protocol, seconds, options) in enumerate(plan, 8000):
        load = stack.enter_context(Load(client, (address, port), protocol, seconds, **options))
        has_figure = not name.startswith(("Long polls", "Server-sent", "BLPOP"))
        may_have_none = seconds < 0.01 or "close_notify" in name
        cases.append(Case(name, port, load if has_figure else None, may_have_none))
    for port, (name, options) in enumerate(http2, first_http2):
        urls = [f"https://{address}:{port}/?t={ms / 1000}" for ms in (310, 127, 563, 251, 89)]
        command = ["h2load", "-c", 1, "-D", 86400, *options.split(), *urls]
        stack.enter_context(real_servers.running(client, command, None))
        cases.append(Case(name, port, None))
    return cases


class Greeted(Lines):
    def greet(self, connection):
        connection.recv(100)
        return connection
