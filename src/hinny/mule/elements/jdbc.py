"""Mule's database connections, as URLs of the SQL connector."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, quote, urlencode

from hinny.connectors import sql
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.reading.markup import Node
from hinny.mule.reading.problems import Refusal

_SERVER = re.compile(r"jdbc:(postgresql|mysql|mariadb)://([^/?]*)(?:/([^?]*))?(?:\?(.*))?", re.I | re.S)
_ORACLE = re.compile(r"jdbc:oracle:thin:(?:([^/@]+)/(.*))?@(?://)?([\w.-]+(?::\d+)?)([:/])([\w.$#-]+)", re.I)
_SQL_SERVER = re.compile(r"jdbc:(?:jtds:)?sqlserver://([^;/]*)(?:/([^;]*))?(.*)", re.I | re.S)
_SQL_SERVER_OPTION = re.compile(r";([^;=]+)=(?:\{([^}]*)}|([^;]*))")
#: Options of Java's drivers that change no result.
_TUNING = re.compile(
    r"(server|connection)TimeZone|characterEncoding|useUnicode|autoReconnect|allowPublicKeyRetrieval|.*Timeout"
    r"|re[wW]riteBatched.*|useLegacyDatetimeCode|useJDBCCompliantTimezoneShift|.*PrepStmt.*|useCursorFetch"
    r"|default.*FetchSize|ApplicationName|stringtype|tcpKeepAlive|prepareThreshold|verifyServerCertificate"
    r"|allowMultiQueries|maxReconnects|failOverReadOnly|user|password"
    r"|sendStringParametersAsUnicode|selectMethod|hostNameInCertificate|escapeSyntaxCallMode|noAccessToProcedureBodies",
    re.I,
)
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
    made = sql.Database(url, pool_size=32)
    compiler.shared[made] = url
    return made


def url_of(compiler: Compiler, made: sql.Database) -> str:
    return str(compiler.shared[made])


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
            url, given = (
                url.rstrip("; ") + "".join(f";{name}={{{value}}}" for name, value in given.items()),
                {},
            )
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
    return _from_jdbc(
        compiler,
        node,
        f"jdbc:mysql://{place}/{node.fixed('database')}?{urlencode(given)}",
        user,
        password,
        setting,
    )


def _login(user: str, password: str) -> str:
    return f"{quote(user, safe='')}{':' * bool(password)}{quote(password, safe='')}@" if user else ""


def _oracle(user: str, password: str, place: str, name: str, *, is_service: bool) -> str:
    return f"oracle://{_login(user, password)}{place}/{'?service_name=' * is_service}{name}"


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
    is_encrypted = options.pop("encrypt", "false").lower() != "false"
    is_verified = options.pop("trustservercertificate", "").lower() != "true" and is_encrypted
    for option, value in options.items():
        if not _TUNING.fullmatch(option) and value.lower() != "false":
            raise _unknown_option(node, option, setting)
    # As with JDBC, a port says where the server is, and an instance's name is then not looked up.
    host += f":{port}" if port else f"\\{instance}" * bool(instance)
    rest = f"{login}{host}/{quote(name, safe='')}"
    if is_verified:  # Only Microsoft's own driver checks a certificate.
        return f"mssql+pyodbc://{rest}?Encrypt=yes&driver=ODBC+Driver+18+for+SQL+Server"
    return f"mssql+pymssql://{rest}{'?encryption=require' * is_encrypted}"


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
    kind, options = found[1].lower(), {}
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
            case "ssl", "true" if kind == "postgresql":
                options.setdefault("sslmode", "verify-full")
            case ("ssl" | "usessl" | "requiressl", "false") | ("sslmode", "disabled" | "preferred"):
                pass
            case _ if not _TUNING.fullmatch(name):
                raise _unknown_option(node, name, setting)
    query = f"?{urlencode(options)}" if options else ""
    return f"{kind}://{_login(user, password)}{found[2]}/{found[3] or ''}{query}"
