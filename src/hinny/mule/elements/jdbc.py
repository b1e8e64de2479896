"""Mule's database connections, as URLs of the SQL connector."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from hinny.connectors import sql
from hinny.connectors.sql.exact import ExactFloat
from hinny.model.hosts import is_local
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.reading.markup import Node
from hinny.mule.reading.problems import Refusal
from hinny.mule.runtime.event import AnyCase

_SERVER = re.compile(r"jdbc:(postgresql|mysql|mariadb)://([^/?]*)(?:/([^?]*))?(?:\?(.*))?", re.I | re.S)
_ORACLE = re.compile(r"jdbc:oracle:thin:(?:([^/@]+)/(.*))?@(?://)?([\w.-]+(?::\d+)?)([:/])([\w.$#-]+)", re.I)
_SQL_SERVER = re.compile(r"jdbc:(?:jtds:)?sqlserver://([^;/]*)(?:/([^;]*))?(.*)", re.I | re.S)
_SQL_SERVER_OPTION = re.compile(r";([^;=]+)=(?:\{([^}]*)}|([^;]*))")
#: Options of Java's drivers that change no result.
_TUNING = re.compile(
    r"(server|connection)TimeZone|characterEncoding|useUnicode|autoReconnect|allowPublicKeyRetrieval|.*Timeout"
    r"|re[wW]riteBatched.*|useLegacyDatetimeCode|useJDBCCompliantTimezoneShift|.*PrepStmt.*|useCursorFetch"
    r"|default.*FetchSize|ApplicationName|stringtype|tcpKeepAlive|prepareThreshold"
    r"|allowMultiQueries|maxReconnects|failOverReadOnly|user|password"
    r"|sendStringParametersAsUnicode|selectMethod|hostNameInCertificate|escapeSyntaxCallMode|noAccessToProcedureBodies",
    re.I,
)
_MYSQL_TLS = ("sslmode", "ssl", "usessl", "requiressl", "verifyservercertificate", "trustservercertificate")
#: By the names that MySQL's and MariaDB's drivers have for them.
_MYSQL_MODES = {
    **dict.fromkeys(("disabled", "disable"), "ssl_disabled=true"),
    "preferred": "tls=driver",
    **dict.fromkeys(("required", "trust"), "ssl_verify_cert=false"),
    "verify_ca": "ssl_verify_cert=true&ssl_check_hostname=false",
    **dict.fromkeys(("verify_identity", "verify_full"), "ssl_verify_cert=true"),
    "": "",
}
_KINDS = {"my-sql": "mysql", "mysql": "mysql", "oracle": "oracle", "mssql": "mssql"}


def database(compiler: Compiler, config: Node, connection: Node) -> sql.Database:
    setting = f"hinny.db.{config.need('name')}.url"
    connection.ignore("driverClassName", "useXaTransactions", "connectionTimeout")
    if own := compiler.properties.get(setting):
        connection.ignore_all()
        url = _from_jdbc(compiler, connection, own, "", "", setting) if own.startswith("jdbc:") else own
    else:
        connection.only("transactionIsolation", "NOT_CONFIGURED", "READ_COMMITTED")
        url = _url(compiler, connection, setting)
    if more := compiler.properties.get(f"{setting.removesuffix('url')}options"):
        url += ("&" if "?" in url else "?") + more
    made = sql.Database(url, pool_size=32)
    compiler.probes[config.need("name")] = made.probe
    compiler.shared[made] = url
    return made


def url_of(compiler: Compiler, made: sql.Database) -> str:
    return str(compiler.shared[made])


def as_row(row: Mapping[str, Any]) -> AnyCase:
    """In Mule, a JSON document that is `null` is null, and a number with many digits is a decimal."""
    return AnyCase(_ordinary(dict(row)))


def _ordinary(value: Any) -> Any:
    if type(value) is dict:
        return {name: _ordinary(each) for name, each in value.items()}
    if type(value) is list:
        return list(map(_ordinary, value))
    if type(value) is ExactFloat and math.isfinite(value):
        return Decimal(value.text)
    return None if value is sql.JSON_NULL else value


def _url(compiler: Compiler, node: Node, setting: str) -> str:
    kind = _KINDS.get(node.name.rpartition("-")[0])
    user, password = node.fixed("user"), node.secret("password")
    given = {}
    for properties in node.all("connection-properties"):
        for each in properties.all("connection-property", "property"):
            given[each.need("key")] = each.fixed("value")
    if url := node.fixed("url"):
        node.ignore("host", "port", "database")
        if _SQL_SERVER.fullmatch(url.strip()):
            url = url.rstrip("; ") + "".join(f";{name}={{{value}}}" for name, value in given.items())
            given = {}
        joint = "&" if "?" in url else "?"
        return _from_jdbc(
            compiler, node, url + (joint + urlencode(given) if given else ""), user, password, setting
        )
    if kind is None:
        raise node.refusal(
            f"hinny has no driver for <{node.tag}> without a url. To use another database: -D {setting}=URL"
        )
    place = ":".join(filter(None, (node.fixed("host", "localhost"), node.fixed("port"))))
    if kind == "mssql":
        given |= {name: node.fixed(name) for name in ("databaseName", "instanceName") if node.fixed(name)}
        return _sql_server(node, place, given, user, password, setting)
    if kind == "oracle":
        service, instance = node.fixed("serviceName"), node.fixed("instance")
        return _oracle(user, password, place, service or instance, is_service=bool(service))
    url = f"jdbc:mysql://{place}/{node.fixed('database')}?{urlencode(given)}"
    return _from_jdbc(compiler, node, url, user, password, setting)


def _login(user: str, password: str) -> str:
    return f"{quote(user, safe='')}{':' * bool(password)}{quote(password, safe='')}@" if user else ""


def _oracle(user: str, password: str, place: str, name: str, *, is_service: bool) -> str:
    """A host and port mean plain TCP to Oracle's JDBC driver."""
    rest = f"?service_name={name}&" if is_service else f"{name}?"
    return f"oracle://{_login(user, password)}{place}/{rest}protocol=tcp"


def _sql_server(
    node: Node, place: str, given: Mapping[str, str], user: str, password: str, setting: str
) -> str:
    options = {name.lower(): value for name, value in given.items()}
    server, _, port = (place or options.pop("servername", "localhost")).partition(":")
    host, _, instance = server.partition("\\")
    port = options.pop("portnumber", port)
    instance = options.pop("instancename", options.pop("instance", instance))
    name = options.pop("database", options.pop("databasename", ""))
    login = _login(user or options.pop("user", ""), password or options.pop("password", ""))
    is_encrypted = options.pop("encrypt", str(not is_local(host))).lower() != "false"
    is_verified = options.pop("trustservercertificate", "").lower() != "true" and is_encrypted
    for option, value in options.items():
        if not _TUNING.fullmatch(option) and value.lower() != "false":
            raise _unknown_option(node, option, setting)
    # As with JDBC, a port says where the server is, and an instance's name is then not looked up.
    host += f":{port}" if port else f"\\{instance}" * bool(instance)
    rest = f"{login}{host}/{quote(name, safe='')}"
    if is_verified:  # Only Microsoft's own driver checks a certificate.
        return f"mssql+pyodbc://{rest}?Encrypt=yes&driver=ODBC+Driver+18+for+SQL+Server"
    return f"mssql+pymssql://{rest}?{'encryption=require&' * is_encrypted}tls=driver"


def _mysql_tls_mode(given: Mapping[str, str]) -> str:
    """Empty unless the options choose, which leaves a server on another machine to be verified."""
    if mode := given.get("sslmode"):
        return mode.replace("-", "_")
    if "false" in (given.get("usessl"), given.get("ssl")):
        return "disabled"
    if given.get("trustservercertificate") == "true":
        return "trust"
    if given.get("verifyservercertificate") == "false":
        return "required" if given.get("requiressl") == "true" else "preferred"
    return "verify_ca" if given.get("verifyservercertificate") == "true" else ""


def _unknown_option(node: Node, name: str, setting: str) -> Refusal:
    return node.refusal(f"The JDBC option {name} is not supported. To give hinny's own URL: -D {setting}=URL")


def _from_jdbc(compiler: Compiler, node: Node, url: str, user: str, password: str, setting: str) -> str:
    url = url.strip()
    if url.lower().startswith("jdbc:sqlite:"):
        return "sqlite:///" + compiler.paths.resolve(url[12:].partition("?")[0].removeprefix("file:"))
    if found := _SQL_SERVER.fullmatch(url):
        given = {name.strip(): braced or bare for name, braced, bare in _SQL_SERVER_OPTION.findall(found[3])}
        compiler.properties.note_secret(given.get("password", ""))
        return _sql_server(node, found[1], {"databaseName": found[2] or "", **given}, user, password, setting)
    if found := _ORACLE.fullmatch(url):
        return _oracle(
            user or found[1] or "", password or found[2] or "", found[3], found[5], is_service=found[4] == "/"
        )
    if not (found := _SERVER.fullmatch(url)):
        driver = url.split(":")[1] if url.lower().startswith("jdbc:") else "this URL"
        raise node.refusal(
            f"hinny has no driver for {driver}. It reads the JDBC URLs of PostgreSQL, MySQL, MariaDB, "
            f"SQL Server, Oracle and SQLite. To use another database: -D {setting}=URL"
        )
    kind, options, tls = found[1].lower(), {}, {}
    if kind != "postgresql":
        options["booleans"] = "true"
    for name, value in parse_qsl(found[4] or ""):
        compiler.properties.note_secret(value if name == "password" else "")
        match name.lower(), value.lower():
            case "user", _:
                user = user or value
            case "password", _:
                password = password or value
            case "tinyint1isbit", flag if kind != "postgresql":
                options["booleans"] = flag
            case "currentschema", _ if kind == "postgresql":
                options["options"] = f"-csearch_path={value}"
            case "sslmode" | "sslrootcert" | "sslcert" | "sslkey" | "options", _ if kind == "postgresql":
                options[name.lower()] = value
            case "ssl" | "sslfactory", choice if kind == "postgresql":
                tls[name.lower()] = choice
            case option, choice if option in _MYSQL_TLS and kind != "postgresql":
                tls[option] = choice
            case "usessl" | "requiressl" | "verifyservercertificate", "false":
                pass  # PostgreSQL's driver does not read MySQL's options.
            case _ if not _TUNING.fullmatch(name):
                raise _unknown_option(node, name, setting)
    if kind != "postgresql":
        if (mode := _mysql_tls_mode(tls)) not in _MYSQL_MODES:
            raise _unknown_option(node, f"sslMode={mode}", setting)
        options |= parse_qsl(_MYSQL_MODES[mode])
    elif tls.get("sslfactory", "").endswith(".nonvalidatingfactory"):
        options.setdefault("sslmode", "require")
    elif "sslfactory" in tls:
        raise _unknown_option(node, "sslfactory", setting)
    elif tls:
        options.setdefault("sslmode", "prefer" if tls["ssl"] == "false" else "verify-full")
    query = f"?{urlencode(options)}" if options else ""
    return f"{kind}://{_login(user, password)}{found[2]}/{found[3] or ''}{query}"
