"""Each subscriber gets one message, no faster than the mail server allows."""

import os

from hinny import Job
from hinny.connectors import files, mail

mailer = mail.Mailer(os.environ.get("SMTP_URL", "smtp://127.0.0.1:8025"), sender="shop@example.com")

job = Job("campaign", max_failed_records="10%")


@job.input
def subscribers(path: str = "subscribers.csv"):
    # Repeats are dropped here, since a set that a step kept would be empty after a resume.
    seen = set()
    for row in files.read(path, columns={"email": str, "name": str, "subscribed": bool}):
        address = row["email"].strip().lower()
        if address not in seen:
            seen.add(address)
            yield row


@job.filter
def is_subscribed(subscriber: dict) -> bool:
    return subscriber["subscribed"]


job.aggregator(
    mail.send(
        mailer, to="{email}", subject="Spring sale", text="Dear {name},\n\nThe sale starts on Monday.\n"
    ),
    rate="10/s",
)
