"""The elements of Mule 4, and those that Mule 3 shares. Each module enters its own in the table."""

from hinny.mule.elements import (  # noqa: F401
    batch,
    core,
    db,
    ee,
    email,
    file,
    file_listener,
    flows,
    http_listener,
    http_request,
    jms,
    object_store,
    repeats,
    routers,
    salesforce,
    scheduler,
    scopes,
    validation,
    vm,
)
