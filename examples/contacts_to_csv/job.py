"""Every ten minutes, the Salesforce contacts that have changed are added to one CSV file."""

import os

from hinny import Job
from hinny.connectors import files, salesforce

org = salesforce.Client.from_environment()

job = Job("contacts_to_csv")
job.schedule(
    every=os.environ.get("CONTACTS_EVERY", "10m"), start_delay=os.environ.get("CONTACTS_START_DELAY", "20s")
)


@job.input
def changed_contacts():
    query = "SELECT Id, FirstName, LastName, Email, SystemModstamp FROM Contact"
    return salesforce.query(org, query, watermark="SystemModstamp")


@job.step
def to_row(contact: dict) -> dict:
    return {
        "id": contact["Id"],
        "name": " ".join(filter(None, [contact["FirstName"], contact["LastName"]])),
        "email": contact["Email"],
        "changed_at": contact["SystemModstamp"],
    }


job.aggregator(files.write(os.environ.get("CONTACTS_FILE", "contacts.csv"), if_exists="append"))
