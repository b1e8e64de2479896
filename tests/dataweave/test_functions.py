import pytest

from hinny import dataweave


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("payload reduce ($$ ++ $)", [1, 2, 3]),
        ("payload reduce ((row, all = payload[0]) -> all << row[0])", [1, 1, 2, 3]),
        ("payload reduce ((row, all = []) -> if (row[0] == 2) payload[0] else all ++ row)", [1, 3]),
        ("payload reduce ((row, all = []) -> if (row[0] == 2) [all] else all + 0)", [[0], 0]),
        ("payload reduce ((row, all = []) -> all + all)", [[], [[]], [[], [[]]]]),
        ("(payload reduce ((row, all = {}) -> all ++ {(isOdd(row[0])): row[0]})).*'true'", [1, 3]),
    ],
)
def test_reduce_changes_neither_its_input_nor_an_earlier_accumulator(source, expected):
    payload = [[1], [2], [3]]
    assert dataweave.compile(source)(payload) == expected
    assert payload == [[1], [2], [3]]


def test_reduce_builds_an_index_of_many_records():
    index = dataweave.compile("(1 to 200000) reduce ((n, all = {}) -> all ++ {(n): -n})")()
    assert len(index) == 200_000 and index["7"] == -7


def test_recursion_goes_as_deep_as_in_mule_and_tail_calls_go_on():
    assert dataweave.compile("fun f(n) = if (n == 0) 0 else 1 + f(n - 1) --- f(250)")() == 250
    assert dataweave.compile("fun f(n, a = 0) = if (n == 0) a else f(n - 1, a + 1) --- f(20000)")() == 20_000
