"""nginx, Redis and PostgreSQL in a network namespace, each able to answer slowly.

Debian has them in nginx-light, libnginx-mod-http-echo, redis-server and postgresql, and h2load in
nghttp2-client.
"""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import wait_for

_NGINX = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 2000; }}
http {{
    access_log off; keepalive_requests 1000000;
    ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    server {{
        {listen}
        location / {{ echo_sleep $arg_t; echo done; }}
        location /large {{ echo_sleep $arg_t; echo_duplicate 30000 abcdefghij; }}
        location /events {{ {events} }}
    }}
}}
"""


@contextmanager
def running(namespace, command, port, **options):
    with namespace.entered():
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, start_new_session=True, **options
        )
    try:
        if port:
            wait_for(lambda: f":{port} " in namespace.run("ss -ltn"), f"{command[0]} to listen")
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGCONT)
            os.killpg(process.pid, signal.SIGQUIT if "user" in options else signal.SIGKILL)
        process.wait()


def certificate(folder):
    if not (path := folder / "cert.pem").exists():
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
            " -out cert.pem -subj /CN=localhost -addext subjectAltName=DNS:localhost"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return path


def nginx(namespace, folder, ports):
    """`ports` maps each to its options, such as `ssl`."""
    certificate(folder)
    listen = " ".join(f"listen {port} {options};" for port, options in ports.items())
    events = "echo event; echo_flush; echo_sleep $arg_t; " * 2000
    (folder / "nginx.conf").write_text(_NGINX.format(listen=listen, events=events))
    command = ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    return running(namespace, command, min(ports))


def redis(namespace, folder, port):
    options = f"--port {port} --protected-mode no --enable-debug-command yes --dir {folder}"
    return running(namespace, ["redis-server", *options.split(), "--save", ""], port)


def postgres(namespace, folder, port):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    (data := folder / f"postgres-{port}").mkdir()
    shutil.chown(data, "postgres")
    folder.chmod(0o755)
    options = {"user": "postgres", "cwd": data}
    initdb = [programs / "initdb", "--no-sync", "-A", "trust", data]
    subprocess.run(initdb, check=True, capture_output=True, **options)
    (data / "pg_hba.conf").write_text("host all all all trust\n")
    command = [programs / "postgres", "-D", data, "-p", port, "-h", "*", "-k", ""]
    return running(namespace, command, port, stderr=subprocess.DEVNULL, **options)
