from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from hinny.connectors import salesforce
from hinny.connectors.salesforce.login import audiences
from hinny.masking.secrets import scrub
from hinny.model.errors import Misconfigured, Unavailable, UsageError
from hinny.testing.salesforce import Server
from tests.http.calls import in_step

COUNT = "SELECT COUNT() FROM Contact"


def test_a_jwt_login_needs_the_key_that_the_org_trusts(server, tmp_path):
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    path = tmp_path / "key.pem"
    path.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    login = {"client_id": server.client_id, "username": server.username}
    with pytest.raises(Misconfigured, match="hasn't approved"):
        salesforce.Client(server.url, key_file=path, **login).count(COUNT)
    server.trust_jwt(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    assert salesforce.Client(server.url, key_file=path, **login).count(COUNT) == 0
    assert salesforce.Client(server.url, private_key=path.read_text(), **login).count(COUNT) == 0
    with pytest.raises(Misconfigured, match="RSA private key"):
        salesforce.Client(server.url, private_key="not a key", **login).count(COUNT)


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_jwt_login_finds_the_audience_that_the_org_wants(sandbox):
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
    with Server(sandbox=sandbox) as server:
        server.trust_jwt(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
        login = {"client_id": server.client_id, "username": server.username, "private_key": private}
        assert salesforce.Client(server.url, **login).count(COUNT) == 0
        with pytest.raises(Misconfigured, match="audience"):
            salesforce.Client(server.url, audience="https://site.example", **login).count(COUNT)


@pytest.mark.parametrize(
    ("host", "first"),
    [
        ("acme.my", "login"),
        ("test", "test"),
        ("acme--uat.sandbox.my", "test"),
        ("fun-1-dev-ed.scratch.my", "test"),
    ],
)
def test_the_likelier_audience_is_tried_first(host, first):
    assert audiences(f"https://{host}.salesforce.com")[0] == f"https://{first}.salesforce.com"


def test_the_password_login_works_with_a_warning(server, caplog):
    login = {"username": server.username, "security_token": server.security_token}
    assert salesforce.Client(server.soap_url, password=server.password, **login).count(COUNT) == 0
    assert "retiring" in caplog.text
    with pytest.raises(Misconfigured, match="INVALID_LOGIN"):
        salesforce.Client(server.url, password="<wrong & odd>", **login).count(COUNT)


def test_a_refused_or_missing_credential_is_named_and_never_shown(server):
    org = salesforce.Client(server.url, client_id=server.client_id, client_secret="a-wrong-secret")
    with pytest.raises(Misconfigured, match="invalid client credentials") as error:
        org.count(COUNT)
    assert "a-wrong-secret" not in f"{error.value} {org!r} {vars(org.api)} {scrub('a-wrong-secret')}"
    with pytest.raises(Misconfigured, match="URL is empty"):
        salesforce.Client(None).count(COUNT)
    with pytest.raises(UsageError, match="not encrypted"):
        salesforce.Client("http://example.test")


def test_a_client_can_come_from_the_environment(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    assert salesforce.Client.from_environment().count(COUNT) == 0


def test_an_expired_session_is_renewed_once_for_all_threads(server, org):
    org.count(COUNT)
    server.expire_sessions()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: org.create("Contact", {"LastName": str(n)}), range(32)))
    assert (server.logins, len(server.records("Contact"))) == (2, 32)


def test_a_session_that_never_works_is_not_renewed_for_ever(server, org):
    server.fail_next(
        401, "INVALID_SESSION_ID", "This session is not valid for use with the REST API", times=9
    )
    with pytest.raises(Misconfigured, match="not valid for use"):
        org.count(COUNT)
    assert server.logins == 2


def test_the_two_request_limits_are_told_apart(server, org):
    server.fail_next(
        403, "REQUEST_LIMIT_EXCEEDED", "ConcurrentRequests (Concurrent API Requests) Limit exceeded."
    )
    with in_step(), pytest.raises(Unavailable) as busy:
        org.count(COUNT)
    assert not isinstance(busy.value, salesforce.QuotaExhausted)
    server.daily_limit = 0
    with pytest.raises(salesforce.QuotaExhausted):
        org.count(COUNT)
