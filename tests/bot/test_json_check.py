import tracemalloc

import pytest

from bot.supervisor.json_check import is_json


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, True) for text in (b"1", b' {"a": [1.5, null]}\n', b"\xef\xbb\xbf[]", b"9" * 40, b"1e999")),
        *((text, True) for text in (b"[NaN, -Infinity]", b"NaN", rb'"\ud83d\ude00 \udc80 \ud800"', rb'"\\ud8"')),
        *((text, False) for text in (b"", b" ", b"{", b"[1,]", b"{} {}", b"1 x", b'"\xff"', b"1NaN", b"hello", b'"a')),
    ],
)
def test_what_counts_as_json(tmp_path, text, expected):
    (tmp_path / "out").write_bytes(text)
    assert is_json(tmp_path / "out") is expected


def test_a_number_that_python_cannot_read_is_refused(tmp_path):
    (tmp_path / "out").write_text(f"[{'1' * 5000}, 2]")
    assert not is_json(tmp_path / "out")


@pytest.mark.parametrize("shift", range(12))
def test_a_token_may_lie_across_two_blocks(tmp_path, shift):
    (tmp_path / "out").write_bytes(b" " * (256 * 1024 - 18 + shift) + rb'[-Infinity,"\udc80"]' + b" " * 20)
    assert is_json(tmp_path / "out")


def test_a_large_file_is_not_held_in_memory(tmp_path):
    (tmp_path / "out").write_bytes(b"[" + b'{"name": "%s"},' % (b"x" * 200) * 100_000 + b"0]")
    tracemalloc.start()
    try:
        assert is_json(tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < (tmp_path / "out").stat().st_size / 4
    finally:
        tracemalloc.stop()
