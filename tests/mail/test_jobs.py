import csv
import io

import pytest

from hinny import Job, JobFailed, Retry
from hinny.connectors import mail

PEOPLE = [{"email": f"{name}@example.test", "name": name} for name in "abc"]


def recipients(smtp):
    return sorted(each for envelope in smtp.envelopes for each in envelope.rcpt_tos)


def test_a_refused_recipient_fails_alone_and_the_report_says_so(smtp):
    mailer, job = mail.Mailer(smtp.url, sender="jobs@example.test"), Job("notices", max_failed_records=-1)
    smtp.refuse["b@example.test"] = "550 5.1.1 No such user"
    job.aggregator(mail.send(mailer, to="{email}", subject="Hello {name}"))
    job.on_complete(lambda result: mailer.report(result, to="ops@example.test"))
    job.run(PEOPLE)
    assert [each["Subject"] for each in smtp.messages] == [
        "Hello a",
        "Hello c",
        "notices: 1 of 3 records failed",
    ]
    (attachment,) = smtp.messages[-1].iter_attachments()
    (row,) = csv.DictReader(io.StringIO(attachment.get_payload(decode=True).decode("utf-8-sig")))
    assert (row["record"], row["step"], row["error"]) == ("2", "mail", "Refused")


def test_a_message_is_sent_again_if_it_was_declined_but_not_if_it_may_have_arrived(smtp):
    answers = [
        lambda server: "451 4.3.0 Try later",
        lambda server: None,
        lambda server: server.transport.abort(),
    ]
    smtp.after_data = lambda server: answers.pop(0)(server) if answers else None
    mailer, job = mail.Mailer(smtp.url, sender="jobs@example.test"), Job("notices", max_failed_records=-1)
    job.aggregator(mail.send(mailer, to="{email}", subject="Hello"), retry=Retry(delay=0))
    result = job.run(PEOPLE)
    assert [(each.number, each.errors[0].type) for each in result.failures()] == [(2, "OutcomeUnknown")]
    assert [each[0] for each in recipients(smtp)] == ["a", "a", "b", "c"]


def test_a_step_that_fails_after_mailing_is_not_retried(smtp):
    mailer, job = mail.Mailer(smtp.url, sender="jobs@example.test"), Job("notices", max_failed_records=-1)

    @job.step(retry=Retry(delay=0))
    def notify(person):
        mailer.send(to=person["email"], subject="Hello")
        raise ValueError("too late")

    assert job.run(PEOPLE).failed_records == 3
    assert recipients(smtp) == [person["email"] for person in PEOPLE]


def test_the_report_hides_redacted_fields(smtp):
    mailer = mail.Mailer(smtp.url, sender="jobs@example.test")
    job = Job("cards", max_failed_records=-1, redact=["card"])
    job.step(lambda payment: int(payment["card"]))
    job.on_complete(lambda result: mailer.report(result, to="ops@example.test"))
    job.run([{"card": "4111-1111-1111"}])
    parts = b"".join(part.get_payload(decode=True) or b"" for part in smtp.messages[0].walk())
    assert b"1 x ValueError" in parts and b"invalid literal" not in parts
    assert b"4111" not in parts


def test_a_misspelt_field_interrupts_the_instance_and_fails_no_record(smtp):
    mailer, job = mail.Mailer(smtp.url, sender="jobs@example.test"), Job("notices", max_failed_records=-1)
    job.aggregator(mail.send(mailer, to="{emial}", subject="Hello"))
    with pytest.raises(JobFailed, match="Did you mean 'email'") as ended:
        job.run(PEOPLE)
    assert (ended.value.result.status, ended.value.result.failed_records) == ("interrupted", 0)
