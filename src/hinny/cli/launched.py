"""The process in which a retry or resume runs that the console has ordered."""

from __future__ import annotations

import io
import json
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path

from hinny.cli import logs
from hinny.cli.ending import run_and_exit
from hinny.cli.operate import Mend, go_on
from hinny.engine import Resumption
from hinny.operations import launches, open_home


def main() -> None:
    order = launches.Order(**json.loads(sys.stdin.buffer.readline()))
    with open_home() as home, tempfile.TemporaryDirectory(dir=home.scratch) as folder:
        instance = home.numbered(order.instance)
        assert instance
        with launches.keeping_log(home, instance) as log:
            logs.set_up()
            if home.summary(instance).redact:
                # What the job's own code prints or logs may hold the fields that it hides.
                handler = logging.StreamHandler(io.TextIOWrapper(log, "utf-8", "backslashreplace"))
                handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
                handler.addFilter(lambda line: line.name == "hinny")
                logging.getLogger("hinny").addHandler(handler)
            else:
                for stream in (sys.stdout, sys.stderr):
                    os.dup2(log.fileno(), stream.fileno())
                    assert isinstance(stream, io.TextIOWrapper)
                    stream.reconfigure(encoding="utf-8", line_buffering=True)
            if path := Path(folder, order.upload) if order.upload else None:
                with path.open("wb") as file:
                    shutil.copyfileobj(sys.stdin.buffer, file)
            how = Resumption(
                retry=order.action == "retry", from_start=order.from_start, unknown=order.unknown
            )
            mend = Mend(path, order.exact, order.encoding, order.record, order.changes)
            name = f"{instance.job}/{instance.id}"
            run_and_exit(lambda settings: [go_on(settings, name, how, None, mend)])


if __name__ == "__main__":
    main()
