"""Real database servers on loopback, in temporary folders. The benchmark uses them too."""

import getpass
import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pymysql

PASSWORD = "test-only-password"
# No server runs as root.
AS_OWNER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def program(name):
    versions = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    path = shutil.which(name, path=os.pathsep.join([*versions, os.environ["PATH"], "/usr/sbin"]))
    assert path, f"{name} is not installed; `make test` installs it"
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def server_folder():
    folder = Path(tempfile.mkdtemp(prefix="tablehaul-"))
    try:
        if AS_OWNER:
            os.chown(folder, AS_OWNER["user"], AS_OWNER["group"])
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def run(folder, name, *arguments, env=None):
    done = subprocess.run(
        [program(name), *map(str, arguments)],
        cwd=folder,
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        **AS_OWNER,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def serving(folder, name, arguments, connect, stop=signal.SIGTERM):
    log = folder / f"{name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [program(name), *map(str, arguments)],
            cwd=folder,
            stdout=output,
            stderr=output,
            # In a zone of its own, so that no test passes only because everything is UTC.
            env={**os.environ, "TZ": "America/Sao_Paulo"},
            **AS_OWNER,
        )
    try:
        deadline = time.monotonic() + 60
        while True:
            try:
                connect().close()
                break
            except (psycopg.OperationalError, pymysql.OperationalError):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
        yield process
    finally:
        process.send_signal(stop)
        process.wait()


def make_certificate(folder):
    """Self-signed, so it is its own CA. It names `localhost`, and not 127.0.0.1."""
    run(
        folder,
        *("openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=localhost"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-addext", "subjectAltName=DNS:localhost", "-keyout", "server.key", "-out", "server.crt"),
    )
    return folder / "server.crt", folder / "server.key"


def _postgres_url(port):
    return f"postgresql://admin:{PASSWORD}@127.0.0.1:{port}/postgres"


@contextmanager
def _serving_postgres(folder, settings):
    port = free_port()
    settings = {
        "port": port,
        "listen_addresses": "127.0.0.1",
        "unix_socket_directories": folder,
    } | settings
    arguments = ["-D", "data", *(f"--{name}={value}" for name, value in settings.items())]
    url = _postgres_url(port)
    with serving(folder, "postgres", arguments, lambda: psycopg.connect(url), signal.SIGQUIT):
        yield url


@contextmanager
def postgres(**settings):
    """Yields a superuser's URL."""
    with server_folder() as folder:
        (folder / "password").write_text(PASSWORD)
        run(
            folder,
            *("initdb", "-D", "data", "-U", "admin", "--pwfile=password", "--auth=scram-sha-256"),
            *("-E", "UTF8", "--locale=C", "--no-sync"),
        )
        with _serving_postgres(folder, settings) as url:
            yield url


@contextmanager
def postgres_standby(primary_url, **settings):
    with server_folder() as folder:
        run(folder, "pg_basebackup", "-d", primary_url, "-D", "data", "-R", "-c", "fast", "-N")
        with _serving_postgres(folder, settings) as url:
            yield url


@contextmanager
def pgbouncer(server_port, pool_size):
    with server_folder() as folder:
        port = free_port()
        (folder / "users").write_text(f'"admin" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server_port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {pool_size}\n"
        )
        url = _postgres_url(port)
        with serving(
            folder, "pgbouncer", ["pgbouncer.ini"], lambda: psycopg.connect(url), signal.SIGKILL
        ):
            yield url


@contextmanager
def mariadb(**settings):
    """Yields an administrator's URL."""
    with server_folder() as folder:
        port = free_port()
        common = ["--no-defaults", f"--datadir={folder}/data", "--skip-name-resolve"]
        # A server that starts empties it of other servers' temporary tables.
        common.append(f"--tmpdir={folder}")
        run(folder, "mariadb-install-db", *common, "--skip-test-db", "--innodb-log-file-size=8M")
        (folder / "init.sql").write_text(
            f"CREATE USER admin@'%' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO admin@'%' WITH GRANT OPTION;\n"
        )
        settings = {
            "port": port,
            "bind_address": "127.0.0.1",
            "socket": folder / "socket",
            "tmpdir": folder,
            "init_file": folder / "init.sql",
            "max_allowed_packet": "64M",
            "character_set_server": "utf8mb4",
        } | settings
        arguments = [*common, *(f"--{name}={value}" for name, value in settings.items())]

        def connect():
            return pymysql.connect(host="127.0.0.1", port=port, user="admin", password=PASSWORD)

        with serving(folder, "mariadbd", arguments, connect, signal.SIGKILL):
            yield f"mysql://admin:{PASSWORD}@127.0.0.1:{port}/mysql"


@contextmanager
def moto():
    """A stand-in for AWS."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_port(server, port)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@contextmanager
def bastion(folder):
    """An sshd for the current user, who logs in with `key`. Yields the `ssh` settings."""
    for name in ("host_key", "key"):
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name]
        subprocess.run(command, check=True)
    port = free_port()
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host_key",
        "AuthorizedKeysFile": folder / "key.pub",
        "PidFile": "none",
        "StrictModes": "no",
        "UsePAM": "yes" if os.geteuid() == 0 else "no",
        "PasswordAuthentication": "no",
        "KbdInteractiveAuthentication": "no",
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    command = [program("sshd"), "-D", "-f", os.devnull, "-E", folder / "log", *options]
    with subprocess.Popen(command) as server:
        try:
            wait_for_port(server, port)
            yield {"host": "127.0.0.1", "port": port, "user": getpass.getuser()} | {
                "key": str(folder / "key"),
                "known_hosts": str(folder / "known"),
            }
        finally:
            server.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def wait_for_port(server, port):
    while server.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise AssertionError(f"{server.args[0]} ended with status {server.returncode}")
