import gzip
import subprocess
import sys

import pytest

from hinny.connectors import http

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from hinny.connectors import http
try:
    print(len(http.Client(sys.argv[1]).request("GET").body))
except http.Rejected as error:
    print(error)
"""
REFUSED = "limit of 67,108,864 bytes"


@pytest.mark.parametrize(("megabytes", "expected"), [(64, "67108864"), (65, REFUSED), (4000, REFUSED)])
def test_a_packed_answer_is_unpacked_only_up_to_the_limit(web, megabytes, expected):
    packed = gzip.compress(bytes(2**20)) * megabytes
    server = web(lambda request: (200, packed, {"Content-Encoding": "gzip"}))
    assert expected in subprocess.check_output([sys.executable, "-c", CAPPED, server.url], text=True)


def test_ten_redirects_are_followed_and_no_more(web):
    def answer(request):
        left = int(request.path[1:])
        return (302, b"", {"Location": f"/{left - 1}"}) if left else "arrived"

    client = http.Client(web(answer).url)
    assert client.get("/10") == "arrived"
    with pytest.raises(http.StatusError, match="over 10 times"):
        client.get("/11")


CACHING = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from hinny.connectors import http
client = http.Client(sys.argv[1], cache=10**6)
for number in [*range(int(sys.argv[2])), 0]:
    client.request("GET", f"/{number}")
"""


@pytest.mark.parametrize("place", ["body", "headers"])
@pytest.mark.parametrize(("megabytes", "asked_again"), [(63, 0), (65, 1)])
def test_the_cache_keeps_answers_up_to_its_limit(web, place, megabytes, asked_again):
    headers = {f"X-{number}": "x" * 2**15 for number in range(32)}
    server = web(lambda request: (200, bytes(2**20)) if place == "body" else (200, b"", headers))
    subprocess.run([sys.executable, "-c", CACHING, server.url, str(megabytes)], check=True)
    assert len(server.requests) == megabytes + asked_again
