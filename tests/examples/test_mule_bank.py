import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from tests.examples.bank import customer, write_transactions
from tests.servers import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
HINNY = [sys.executable, "-m", "hinny", "run"]
ROWS = "SELECT * FROM transactions ORDER BY id"


def test_the_mule_application_survives_a_kill_and_gives_the_rows_of_the_python_job(
    tmp_path, sftp_server, postgres, web, smtp
):
    ours, theirs = postgres.new_database(), postgres.new_database()
    for url in (ours, theirs):
        postgres.run(url, (EXAMPLES / "mule_bank" / "schema.sql").read_text())
    barrier = threading.Event()

    def answer(request):
        if request.path.endswith("C01800"):
            barrier.wait(25)
        return customer(request)

    service, warehouse = web(answer), urlsplit(ours)
    properties = {
        "landing.host": sftp_server.host,
        "landing.port": sftp_server.port,
        "landing.user": sftp_server.user,
        "landing.folder": tmp_path,
        "landing.identity": sftp_server.key_file,
        "landing.hosts": sftp_server.known_hosts,
        "customers.protocol": "HTTP",
        "customers.host": "127.0.0.1",
        "customers.port": service.server_port,
        "warehouse.url": f"jdbc:postgresql://{warehouse.hostname}:{warehouse.port}{warehouse.path}",
        "warehouse.user": warehouse.username,
        "warehouse.password": warehouse.password or "",
        "smtp.host": "127.0.0.1",
        "smtp.port": smtp.port,
    }
    command = [*HINNY, EXAMPLES / "mule_bank", *(f"-D{name}={value}" for name, value in properties.items())]
    write_transactions(tmp_path / "in" / "tx.csv", 2000)
    with subprocess.Popen(command) as first:
        wait_until(lambda: len(postgres.run(ours, ROWS)) >= 400)
        first.kill()
    barrier.set()
    assert (tmp_path / "in" / "tx.csv").exists()
    assert subprocess.run(command).returncode == 3
    assert os.listdir(tmp_path / "in") == [] and os.listdir(tmp_path / "archive") == ["tx.csv"]
    assert [message["Subject"] for message in smtp.messages] == ["tx.csv: 1920 stored, 80 rejected"]

    write_transactions(tmp_path / "in" / "tx.csv", 2000)
    environment = {
        **os.environ,
        "LANDING_URL": sftp_server.bare_url(tmp_path),
        "LANDING_KEY": str(sftp_server.key_file),
        "LANDING_KNOWN_HOSTS": str(sftp_server.known_hosts),
        "CUSTOMERS_URL": service.url,
        "WAREHOUSE_URL": theirs,
        "SMTP_URL": smtp.url,
    }
    assert (
        subprocess.run(
            [*HINNY, EXAMPLES / "bank" / "job.py", "-p", "name=tx.csv"], env=environment
        ).returncode
        == 3
    )
    assert len(postgres.run(ours, ROWS)) == 1920
    assert postgres.run(ours, ROWS) == postgres.run(theirs, ROWS)
    assert Counter(postgres.run(ours, "SELECT step FROM rejected")) == Counter(
        postgres.run(theirs, "SELECT step FROM dead_letters")
    )
