"""A real PgBouncer on loopback, which hands out a PostgreSQL server's sessions by the transaction."""

import signal
import socket

from tests.servers.database import Server, find


class PgBouncer(Server):
    package, program = "pgbouncer", find("pgbouncer", "/usr/sbin")
    signals, is_unprivileged = (signal.SIGTERM, signal.SIGKILL), True

    def __init__(self, folder, postgres, **settings):
        super().__init__(folder)
        self._postgres = postgres
        self.write("users", f'"{postgres.user}" "{postgres.password}"\n')
        settings |= {"listen_addr": self.host, "listen_port": self.port, "unix_socket_dir": ""}
        settings |= {"auth_type": "scram-sha-256", "auth_file": "users", "pool_mode": "transaction"}
        lines = "".join(f"{name} = {value}\n" for name, value in settings.items())
        self.write(
            "settings.ini",
            f"[databases]\n* = host={postgres.host} port={postgres.port}\n[pgbouncer]\n{lines}",
        )

    def in_front_of(self, url):
        return url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def command(self):
        return [self.program, "settings.ini"]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0
