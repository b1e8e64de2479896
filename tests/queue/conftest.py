import pytest


@pytest.fixture(params=["amqp", "stomp"])
def scheme(request):
    return request.param


@pytest.fixture
def url(broker, scheme):
    return broker.url(scheme)


@pytest.fixture
def name(broker):
    return broker.new_queue()
