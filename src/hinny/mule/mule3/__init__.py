"""What only Mule 3 has. It is read into the same closures as Mule 4."""

from hinny.mule.mule3 import batch, core, data_mapper, db, endpoints, filters, poll, queues, transform  # noqa: F401
