"""Writes small applications, runs them, and reads what they logged."""

import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

from hinny import mule
from hinny.engine import Settings

_PLAIN = "batch db file sftp http os vm validation salesforce jms email tls secure-properties sfdc smtp json"
_SCHEMAS = {
    **{name: name for name in _PLAIN.split()},
    "ee": "ee/core",
    "doc": "documentation",
    "data-mapper": "ee/data-mapper",
    "dw": "ee/dw",
}
HEAD = (
    '<mule xmlns="http://www.mulesoft.org/schema/mule/core" '
    'xmlns:context="http://www.springframework.org/schema/context" '
    + " ".join(f'xmlns:{name}="http://www.mulesoft.org/schema/mule/{uri}"' for name, uri in _SCHEMAS.items())
    + ">"
)
DB = '<db:config name="db"><db:generic-connection url="jdbc:sqlite:test.db"/></db:config>'
LOG = '<logger message="#[payload]"/>'
FAIL = '<raise-error type="APP:BAD" description="no good"/>'


def log(message):
    return f'<logger message="{message}"/>'


def payload(expression):
    return f'<set-payload value="#[{expression}]"/>'


def variable(name, expression):
    return f'<set-variable variableName="{name}" value="#[{expression}]"/>'


def transform(script, output="java"):
    body = f"<![CDATA[%dw 2.0\noutput application/{output}\n---\n{script}]]>"
    return f"<ee:transform><ee:message><ee:set-payload>{body}</ee:set-payload></ee:message></ee:transform>"


def when(condition, body):
    return f'<choice><when expression="#[{condition}]">{body}</when></choice>'


def step(name, body="", more=""):
    return f'<batch:step name="{name}" {more}>{body}</batch:step>'


def aggregator(body, how='size="100"'):
    return f"<batch:aggregator {how}>{body}</batch:aggregator>"


def job(*steps, more='maxFailedRecords="-1"', done="", name="j"):
    ending = f"<batch:on-complete>{done}</batch:on-complete>" if done else ""
    records = f"<batch:process-records>{''.join(steps)}</batch:process-records>"
    return f'<batch:job jobName="{name}" {more}>{records}{ending}</batch:job>'


def flow(body, name="main", more=""):
    return f'<flow name="{name}" {more}>{body}</flow>'


def statement(operation, sql, params=""):
    given = f"<db:input-parameters>#[{params}]</db:input-parameters>" if params else ""
    tag = operation.split()[0]
    return f'<db:{operation} config-ref="db"><db:sql>{sql}</db:sql>{given}</db:{tag}>'


def handled(body, handler, kind="continue", more="", scope=""):
    handlers = f"<error-handler><on-error-{kind} {more}>{handler}</on-error-{kind}></error-handler>"
    return f"<try {scope}>{body}{handlers}</try>"


def counts(result):
    assert result.loaded_records == result.successful_records + result.failed_records + result.pending_records
    return result.successful_records, result.failed_records, result.pending_records


class Apps:
    def __init__(self, folder, caplog):
        self.folder, self.root, self._caplog = folder, folder / "app", caplog

    def file(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def resource(self, name, text):
        return self.file(f"app/src/main/resources/{name}", text)

    def write(self, xml, name="app.xml", version=4):
        """The XML begins on the file's first line."""
        return self.file(f"app/src/main/{'mule' if version == 4 else 'app'}/{name}", f"{HEAD}{xml}</mule>")

    def load(self, xml=None, *, version=4, properties=None, path_map=None, **options):
        if xml is not None:
            self.write(xml, version=version)
        return mule.load(self.root, properties=properties, path_map=path_map, **options)

    def run(self, body, others="", *, given=None, **options):
        """Runs a flow of this body, and returns the results of its instances."""
        application = self.load(others + flow(body), **options)
        assert application.problems == []
        self._caplog.clear()
        return application.run_flow("main", payload=given)

    def says(self, body, others="", **options):
        self.run(body, others, **options)
        return self.logged

    def problems(self, xml, **options):
        return [f"{each.line}: {each.message}" for each in self.load(xml, **options).problems]

    @property
    def logged(self):
        """What its loggers have said."""
        return [
            each.getMessage()
            for each in self._caplog.records
            if each.funcName == "run" and each.module == "core"
        ]

    def sql(self, statement):
        with closing(
            sqlite3.connect(self.folder / "test.db", timeout=30, isolation_level=None)
        ) as connection:
            return connection.execute(statement).fetchall()

    def command(self, *arguments):
        return [sys.executable, "-m", "hinny", *map(str, arguments)]

    def hinny(self, *arguments, env=None):
        """The exit code, the JSON objects that were printed, and the log."""
        done = subprocess.run(self.command(*arguments, "--json"), capture_output=True, text=True, env=env)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    @contextmanager
    def serving(self, xml, **options):
        application, stopping = self.load(xml, **options), threading.Event()
        assert application.problems == []
        triggers = application.services(Settings())
        threads = [threading.Thread(target=each.serve, args=(stopping,)) for each in triggers]
        for thread in threads:
            thread.start()
        try:
            yield triggers
        finally:
            stopping.set()
            for thread in threads:
                thread.join()
