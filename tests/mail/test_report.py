import csv
import io

import pytest

from hinny.connectors import mail
from hinny.connectors.mail import report
from hinny.model.record import Origin, Record, StepError
from hinny.model.result import ErrorKind, Result, Status


def failed(number, payload, message="bad"):
    error = StepError("check", "ValueError", message)
    return Record(
        number=number, payload=payload, input=payload, source=Origin("a.csv", number + 1), errors=[error]
    )


def result_of(records, **fields):
    return Result(
        job="nightly",
        instance_id="i1",
        status=Status.COMPLETED_WITH_FAILURES,
        loaded_records=len(records),
        failed_records=len(records),
        errors=[ErrorKind("check", "ValueError", len(records), records[0].errors[0].message, 1)],
        read_records=lambda status: iter(records),
        **fields,
    )


def rows(attachment):
    return list(csv.DictReader(io.StringIO(attachment.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize(
    ("status", "counts", "subject"),
    [
        ("completed", (1000, 1000, 0), "nightly completed: 1,000 records, none failed"),
        ("completed", (0, 0, 0), "nightly completed: no records"),
        ("completed_with_failures", (10, 7, 3), "nightly: 3 of 10 records failed"),
        ("completed_with_failures", (10, 0, 10), "nightly: all 10 records failed"),
        ("failed", (100, 0, 3), "nightly FAILED: 3 of 100 records failed, 97 not processed"),
        ("interrupted", (10, 4, 0), "nightly INTERRUPTED: 6 not processed"),
    ],
)
def test_the_subject_says_what_happened(status, counts, subject):
    names = ("loaded_records", "successful_records", "failed_records")
    result = Result(job="nightly", status=Status(status), **dict(zip(names, counts, strict=True)))
    assert report.compose(result)[0] == subject


def test_a_failed_load_is_not_reported_as_an_empty_success():
    subject, text, _ = report.compose(
        Result(job="nightly", status=Status.FAILED, load_error="a.csv is gone.")
    )
    assert subject == "nightly FAILED: the input could not be read" and "a.csv is gone." in text


def test_failures_are_attached_and_one_stale_address_does_not_stop_the_report(smtp):
    smtp.refuse["gone@example.test"] = "550 5.1.1 No such user"
    result = result_of([failed(1, {"name": "Zoë"}), failed(2, "=1+1", "@SUM(A1)")])
    mail.Mailer(smtp.url, sender="jobs@example.test").report(
        result, to=["gone@example.test", "ops@example.test"]
    )
    (attachment,) = smtp.messages[0].iter_attachments()
    first, second = rows(attachment.get_payload(decode=True))
    assert (first["record"], first["source"], first["payload"]) == ("1", "a.csv line 2", '{"name": "Zoë"}')
    assert (second["payload"], second["message"]) == ("'=1+1", "'@SUM(A1)")


@pytest.mark.parametrize(("count", "payload"), [(10_001, "x"), (200, "x" * 40_000)], ids=["many", "large"])
def test_the_attachment_is_bounded_and_the_text_says_so(count, payload):
    _, text, (attachment,) = report.compose(result_of([failed(n + 1, payload) for n in range(count)]))
    assert len(attachment.content) <= report.MAX_ATTACHED_BYTES
    assert f"the first {len(rows(attachment.content)):,} of the {count:,} records" in text


def test_redacted_fields_and_secret_params_appear_nowhere():
    records = [failed(1, {"who": {"SSN": "078-05-1120"}}, "no match for 078-05-1120")]
    result = result_of(records, redact=("ssn",), params={"api_key": "k3y"}, reason="no match for 078-05-1120")
    subject, text, (attachment,) = report.compose(result)
    everything = subject + text + attachment.content.decode()
    assert "1120" not in everything and "k3y" not in everything
    assert "1 x ValueError in check, such as record 1" in text and "no match" not in everything
