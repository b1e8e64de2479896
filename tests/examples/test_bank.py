import os
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path

from tests.examples.bank import ROWS, customer, is_bad, write_transactions
from tests.servers import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "bank"


def test_every_row_ends_in_one_table_after_a_kill_and_a_database_restart(
    tmp_path, sftp_server, postgres, postgres_url, web, smtp
):
    write_transactions(tmp_path / "in" / "tx.csv")
    postgres.run(postgres_url, (EXAMPLE / "schema.sql").read_text())
    # The service holds the job back at two places, so that each fault comes part-way.
    barriers = {"C02000": threading.Event(), "C04500": threading.Event()}

    def answer(request):
        if barrier := barriers.get(request.path.rpartition("/")[2]):
            barrier.wait(25)
        return customer(request)

    environment = {
        **os.environ,
        "LANDING_URL": sftp_server.bare_url(tmp_path),
        "LANDING_KEY": str(sftp_server.key_file),
        "LANDING_KNOWN_HOSTS": str(sftp_server.known_hosts),
        "CUSTOMERS_URL": web(answer).url,
        "WAREHOUSE_URL": postgres_url,
        "SMTP_URL": smtp.url,
    }
    command = [sys.executable, "-m", "hinny", "run", EXAMPLE / "job.py", "-p", "name=tx.csv"]

    def stored():
        return postgres.run(postgres_url, "SELECT count(*) FROM transactions")[0][0]

    with subprocess.Popen(command, env=environment) as first:
        wait_until(lambda: stored() >= 1000)
        first.kill()
    barriers["C02000"].set()
    with subprocess.Popen(command, env=environment) as second:
        wait_until(lambda: stored() >= 3000)
        postgres.stop(crash=True)
        barriers["C04500"].set()
        postgres.start()
    assert second.returncode == 3

    rows = postgres.run(postgres_url, "SELECT id, customer, amount FROM transactions ORDER BY id")
    dead = postgres.run(postgres_url, "SELECT record_number, step FROM dead_letters ORDER BY 1")
    good = [n for n in range(1, ROWS + 1) if not is_bad(n)]
    assert rows == [(f"T{n:06}", f"Customer C{n:05}", Decimal(f"{n}.25")) for n in good]
    assert [number for number, _ in dead] == [n for n in range(1, ROWS + 1) if is_bad(n)]
    assert [step for _, step in dead[:4]] == ["validate", "enrich", "store", "load"]
    assert (tmp_path / "archive" / "tx.csv").exists() and not (tmp_path / "in" / "tx.csv").exists()
    [message] = smtp.messages
    assert "240" in message["Subject"]
    [attachment] = message.iter_attachments()
    assert "T000047" in attachment.get_content()
