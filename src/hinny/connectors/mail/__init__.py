"""Mail over SMTP: from a step, as a sink, or as the report of an instance."""

from hinny.connectors.mail.mailer import Mailer
from hinny.connectors.mail.message import Attachment
from hinny.connectors.mail.refusals import Deferred, Refused
from hinny.connectors.mail.sink import send

__all__ = ["Attachment", "Deferred", "Mailer", "Refused", "send"]
