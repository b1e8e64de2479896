"""Each subscriber gets one message, no faster than the mail server allows."""

import os

from hinny import Job
from hinny.connectors import files, mail

mailer = mail.Mailer(os.environ.get("SMTP_URL", "smtp://127.0.0.1:8025"), sender="shop@example.com")

job = Job("campaign", max_failed_records="10%")


@job.input
def subscribers(path: str = "subscribers.csv"):
    return files.read(path, columns={"email": str, "name": str, "subscribed": bool})


job.distinct(lambda subscriber: subscriber["email"].strip().lower())


@job.filter
def is_subscribed(subscriber: dict) -> bool:
    return subscriber["subscribed"]


job.aggregator(
    mail.send(
        mailer, to="{email}", subject="Spring sale", text="Dear {name},\n\nThe sale starts on Monday.\n"
    ),
    rate="10/s",
)
