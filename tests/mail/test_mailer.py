import email
import email.policy
import os
from email.headerregistry import Address

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hinny.connectors import mail
from hinny.connectors.mail import message
from hinny.connectors.mail import smtp as conversation
from hinny.model.errors import BadRecord, HinnyError, Misconfigured, Unavailable, UsageError
from tests.http.calls import in_step

HELLO = {"to": "a@example.test", "subject": "Hello", "text": "Hi"}


def mailer(server, **options):
    return mail.Mailer(server.url, sender="Jobs <jobs@example.test>", patience=0, **options)


def test_a_message_arrives_whole(smtp, tmp_path):
    (tmp_path / "a.pdf").write_bytes(b"\x00\xff")
    sent = mailer(smtp).send(
        to='"Ops; Night" <a@example.test>; Zoë <b@bücher.test>,',
        bcc=["hidden@example.test"],
        subject="Größe",
        text="é\n.\nend",
        html="<b>é</b>",
        attachments=[tmp_path / "a.pdf", mail.Attachment("ü.csv", "x,é\n")],
    )
    (got,) = smtp.messages
    assert smtp.envelopes[0].rcpt_tos == ["a@example.test", "b@xn--bcher-kva.test", "hidden@example.test"]
    assert b"hidden" not in smtp.envelopes[0].content
    assert (got["Subject"], got["Message-ID"]) == ("Größe", sent)
    assert got.get_body(["plain"]).get_content().splitlines() == ["é", ".", "end"]
    files = {each.get_filename(): each.get_content() for each in got.iter_attachments()}
    assert files == {"a.pdf": b"\x00\xff", "ü.csv": "x,é\n"}


@pytest.mark.parametrize("gap", ["\r\n", "\n", "\r", "\u2028", "\x85", " =?utf-8?q?=0D=0A?="])
def test_a_line_break_in_a_subject_adds_no_header(smtp, gap):
    mailer(smtp).send(**{**HELLO, "subject": f"Hi{gap}Bcc: b@example.test"})
    (got,) = smtp.messages
    assert "Bcc" not in got and smtp.envelopes[0].rcpt_tos == ["a@example.test"]
    assert got["Subject"] == f"Hi{gap if '=' in gap else ' '}Bcc: b@example.test"


@given(
    st.lists(st.sampled_from(["\r", "\n", "X: y", "=?utf-8?q?=0A?=", "é", " ", "a" * 70, '"', "\\"])).map(
        "".join
    )
)
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
def test_no_text_changes_which_headers_there_are(text):
    def headers(value):
        built = message.build(
            sender=Address("", "a", "example.test"),
            **dict.fromkeys(["cc", "bcc", "reply_to", "html"]),
            **{**HELLO, "subject": value},
            attachments=[mail.Attachment(f"a{value}", b"")],
            headers={"X-Note": value},
        )
        return [part.keys() for part in email.message_from_bytes(built.content).walk()]

    assert headers(text) == headers("plain")


@pytest.mark.parametrize(
    "to", ["", None, "nobody", "a@", "a@example.test\nBcc: b@example.test", "a b@c d", [7]]
)
def test_a_bad_address_fails_its_record(smtp, to):
    with pytest.raises(BadRecord, match=r"address|recipient"):
        mailer(smtp).send(**{**HELLO, "to": to})
    assert not smtp.messages


@pytest.mark.parametrize("way", ["starttls", "tls"])
def test_certificates_are_verified(start_smtp, certificates, way):
    server = start_smtp(**{way: certificates})
    with pytest.raises(Misconfigured, match="not trusted"):
        mailer(server).send(**HELLO)
    other_name = mail.Mailer(server.url.replace("127.0.0.1", "localhost"), ca_file=certificates.ca_file)
    with pytest.raises(Misconfigured, match="mismatch"):
        other_name.send(**HELLO, sender="a@example.test")
    mailer(server, ca_file=certificates.ca_file).send(**HELLO)
    assert len(server.messages) == 1


def test_a_remote_server_without_tls_is_refused_unless_allowed(smtp, monkeypatch):
    monkeypatch.setattr(conversation, "is_local", lambda host: False)
    with pytest.raises(Misconfigured, match="starttls=False"):
        mailer(smtp).send(**HELLO)
    mailer(smtp, starttls=False).send(**HELLO)
    assert len(smtp.messages) == 1


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_a_refused_password_is_no_fault_of_the_record(start_smtp, certificates):
    server = start_smtp(starttls=certificates, login=("jobs", "right/one"))
    wrong = mailer(server, ca_file=certificates.ca_file, user="jobs", password="wrong-one")
    with pytest.raises(Misconfigured, match="535") as raised:
        wrong.send(**HELLO)
    assert "wrong-one" not in f"{raised.value} {wrong!r}"
    server.url = server.url.replace("://", "://jobs:right%2Fone@")
    mailer(server, ca_file=certificates.ca_file).send(**HELLO)
    assert len(server.messages) == 1


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ("550 5.1.1 No such user", mail.Refused),
        ("452 4.2.2 Mailbox full", mail.Deferred),
        ("451 4.3.0 Try later", Unavailable),
        ("554 5.7.1 Relay access denied", Misconfigured),
    ],
)
def test_one_refused_recipient_means_that_nothing_is_sent_or_marked(smtp, answer, error):
    smtp.refuse["b@example.test"] = answer
    with in_step() as call, pytest.raises(error, match=answer):
        mailer(smtp).send(**HELLO, cc="b@example.test")
    assert not smtp.messages and not call.marks


def test_the_call_is_marked_before_the_message_is_handed_over(smtp):
    marks = []
    with in_step() as call:
        smtp.after_data = lambda server: marks.append(call.marks) or server.transport.abort()
        with pytest.raises(Unavailable) as raised:
            mailer(smtp).send(**HELLO)
    assert raised.value.maybe_sent and marks == [1]


def test_a_connection_is_reused_and_replaced_when_it_has_gone(smtp):
    sender = mailer(smtp)
    with in_step():
        sender.send(**HELLO), sender.send(**HELLO)
        smtp.stop(), smtp.start()
        sender.send(**HELLO)
        smtp.stop()
        with pytest.raises(Unavailable) as raised:
            sender.send(**HELLO)
    assert (len(smtp.messages), len(smtp.peers), raised.value.maybe_sent) == (3, 2, False)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_neither_uses_nor_ends_its_parents_connection(smtp):
    sender = mailer(smtp)
    with in_step():
        sender.send(**HELLO)
        if not (child := os.fork()):
            try:
                sender.send(**HELLO), sender.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert (len(smtp.messages), len(smtp.peers)) == (2, 2)
        sender.send(**HELLO)
    assert (len(smtp.messages), len(smtp.peers)) == (3, 2)


def test_a_message_too_big_for_the_server_fails_its_record(start_smtp):
    with pytest.raises(mail.Refused, match="552"):
        mailer(start_smtp(data_size_limit=1000)).send(**{**HELLO, "text": "x" * 2000})


def test_the_sink_fills_templates_and_keeps_text_as_text(smtp):
    sink = mail.send(mailer(smtp), to="{email}", subject="For {name}", html="<p>{name}: {sum:.2f}</p>")
    payload = {"email": "a@example.test", "name": "<i>{sum}", "sum": 5}
    assert sink.write([payload], []) == [smtp.messages[0]["Message-ID"]]
    assert smtp.messages[0].get_content().strip() == "<p>&lt;i&gt;{sum}: 5.00</p>"
    with pytest.raises(BadRecord, match="several addresses"):
        sink.write([{**payload, "email": "a@example.test, b@example.test"}], [])
    with pytest.raises(BadRecord, match="'name'"):
        sink.write([{"email": "a@example.test"}], [])
    with pytest.raises(UsageError, match="brace"):
        mail.send(mailer(smtp), to="{email}", subject="", html="p { color: red }")


def test_the_mark_is_taken_back_when_the_server_declines(smtp):
    smtp.after_data = lambda server: "451 4.3.0 Try later"
    with in_step() as call, pytest.raises(Unavailable) as raised:
        mailer(smtp).send(**HELLO)
    assert not raised.value.maybe_sent and not call.marks


@pytest.mark.parametrize(
    "answer",
    [
        "550 5.1.1 <b@example.test>: Recipient address rejected: User unknown in relay recipient table",
        "550 <b@privaterelay.example.test>: no such user",
        "452 4.5.3 Error: too many recipients",
    ],
)
def test_a_refusal_that_concerns_the_recipients_fails_only_its_record(smtp, answer):
    smtp.refuse["b@example.test"] = answer
    with pytest.raises(mail.Refused):
        mailer(smtp).send(**HELLO, cc="b@example.test")


def verdict(error):
    return type(error).__name__ + "?" * getattr(error, "maybe_outage", False)


@pytest.mark.parametrize("at", ["RCPT", "DATA"])
@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("504 5.5.2 <box>: Helo command rejected: need fully-qualified hostname", "Misconfigured"),
        ("550 Access denied - Invalid HELO name", "Misconfigured"),
        ("550 Sender verify failed", "Misconfigured"),
        ("553 5.7.1 <jobs@example.test>: Sender address rejected: not owned by user", "Misconfigured"),
        ("554 5.2.252 SendAsDenied; not allowed to send as another", "Misconfigured"),
        ("554 Message rejected: Email address is not verified: jobs@example.test", "Misconfigured"),
        ("550 Your account has been suspended", "Misconfigured"),
        ("450 4.1.8 <jobs@example.test>: Sender address rejected: Domain not found", "Unavailable"),
        ("550 5.4.5 Daily user sending limit exceeded", "Unavailable"),
        (
            "554 5.7.1 <a@example.test>: Recipient address rejected: You have exceeded your quota",
            "Unavailable",
        ),
        ("554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException", "Unavailable"),
        ("550 5.1.90 You have reached your daily limit for message recipients", "Unavailable"),
        ("554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException", "Unavailable"),
        ("550 User is over quota", "Refused"),
        ("550 Too many messages from this sender in an hour", "Unavailable"),
        ("550 5.1.1 <sender.quota@example.test>: User unknown", "Refused"),
        ("552 5.2.2 The account that you tried to reach is over quota", "Refused"),
        ("552 Mailbox quota exceeded", "Refused"),
        ("552 5.3.4 Message size exceeds fixed limit", "Refused"),
        ("552 Message size limit exceeded", "Refused"),
        ("550 Unrouteable address", "Refused"),
        ("554 5.7.1 Rejected by policy", "Refused?"),
        ("550 Administrative prohibition", "Refused?"),
        ("450 4.2.1 Receiving mail too quickly", "MaybeOutage?"),
    ],
)
def test_a_refusal_says_whose_fault_it_is(smtp, at, answer, expected):
    if at == "RCPT":
        smtp.refuse["a@example.test"] = answer
    smtp.after_data = lambda server: answer
    with in_step() as call, pytest.raises(HinnyError) as raised:
        mailer(smtp).send(**HELLO)
    assert (verdict(raised.value), raised.value.__dict__.get("maybe_sent", False), call.marks) == (
        expected,
        False,
        0,
    )


@pytest.mark.parametrize(
    ("host", "options", "expected"),
    [
        ("box", {}, "[127.0.0.1]"),
        ("my_pc.lan", {}, "[127.0.0.1]"),
        ("box.example.test", {}, "box.example.test"),
        ("box", {"greeting": "jobs.example.test"}, "jobs.example.test"),
    ],
)
def test_the_greeting_is_a_full_name_or_an_address(smtp, monkeypatch, host, options, expected):
    monkeypatch.setattr(conversation.socket, "gethostname", lambda: host)
    mailer(smtp, **options).send(**HELLO)
    assert smtp.greetings == [expected]


def test_the_sink_takes_a_pydantic_model_and_mails_no_nan(smtp):
    class Invoice(pydantic.BaseModel):
        email: str
        sum: float

    for subject in ("{sum:.2f}", "{sum!s}", lambda invoice: invoice.sum):
        sink = mail.send(mailer(smtp), to="{email}", subject=subject)
        sink.write([Invoice(email="a@example.test", sum=1.25)], [])
        with pytest.raises(BadRecord, match="is nan"):
            sink.write([Invoice(email="a@example.test", sum="nan")], [])
    assert [each["Subject"] for each in smtp.messages] == ["1.25"] * 3


def test_a_subject_past_the_limit_is_refused_and_not_cut(smtp):
    with pytest.raises(BadRecord, match="10,000"):
        mailer(smtp).send(**{**HELLO, "subject": "x" * 10_001})


def test_a_password_may_have_letters_outside_ascii(start_smtp, certificates):
    server = start_smtp(starttls=certificates, login=("jobs", "Paßwört€"))
    mailer(server, user="jobs", password="Paßwört€", ca_file=certificates.ca_file).send(**HELLO)
    with pytest.raises(Misconfigured, match="535"):
        mailer(server, user="jobs", password="Fälsch", ca_file=certificates.ca_file).send(**HELLO)
    assert len(server.messages) == 1


def test_attachments_past_the_limit_are_refused_without_being_read_whole(smtp, tmp_path):
    with open(tmp_path / "huge.bin", "wb") as file:
        file.truncate(2**40)
    with pytest.raises(BadRecord, match="limit of 50 MB"):
        mailer(smtp).send(**HELLO, attachments=[tmp_path / "huge.bin"])


@pytest.mark.parametrize(
    ("to", "name"),
    [("{name} <{email}>", "b@example.test,"), ('"{name}" <{email}>', 'B" <b@example.test>, "A')],
)
def test_a_name_cannot_add_a_recipient(smtp, to, name):
    sink = mail.send(mailer(smtp), to=f"{to}; ops@example.test", subject="Hello")
    with pytest.raises(BadRecord, match="several addresses"):
        sink.write([{"email": "a@example.test", "name": name}], [])
    sink.write([{"email": "a@example.test", "name": "Ann"}], [])
    assert [each.rcpt_tos for each in smtp.envelopes] == [["a@example.test", "ops@example.test"]]
