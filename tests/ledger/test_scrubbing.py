import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip, clip_start, width

SECRET = "correct-horse-battery"
scrub = Scrubber([SECRET, "", "ab"])
# Put together here, so that no scanner takes this file for a leak.
TOKENS = [
    "xoxb" + "-1234-5678-abcdefghijklmnop",
    "xapp" + "-1-A1-22-abcdef",
    "ghp" + "_" + "a1" * 18,
    "123456789:" + "Ab_-" * 9,
    "M" * 24 + ".abcdef." + "z" * 38,
    "AKIA" + "A1" * 8,
    "sk" + "-proj-" + "x9" * 20,
    "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
    "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEow\nabc+/=\n-----END RSA PRIVATE KEY-----",
    SECRET,
]


@pytest.mark.parametrize("token", TOKENS)
def test_secrets_are_masked(token):
    assert scrub(f"using ({token}), done") == "using ([secret]), done"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://app:hunter2@db/x", "postgresql://app:[secret]@db/x"),
        ("Authorization: Bearer abcdefghij0123456789", "Authorization: Bearer [secret]"),
        ("DB_PASSWORD=hunter22 next", "DB_PASSWORD=[secret] next"),
        ("correct-\x1b[31mhorse\x1b[0m-battery", "[secret]"),
        ("\x1b[1;32mok\x1b[0m\x07\x00\x1b]0;title\x07 then", "ok then"),
        ("\x1b]8;;https://elsewhere.example\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("10%\r50%\r100%\r\nnext\r\n", "100%\nnext\n"),
        ("cut at correct-horse-b… and …horse-battery too", "cut at [secret]… and …[secret] too"),
        ("safe\u202etxt.exe", "safetxt.exe"),
        ("half \ud83d", "half \ufffd"),
    ],
)
def test_what_is_shown(text, shown):
    assert scrub(text) == scrub(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "task-runner-of-the-night-shift ab",
        "שלום עולם 👨‍👩‍👧",
        "http://localhost:8000/a",
        "12:30:45\ttab",
        "commit " + "a1" * 20,
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert scrub(text) == text


@pytest.mark.parametrize("token", TOKENS)
def test_the_start_of_a_secret_is_held_back_until_the_rest_is_written(token):
    assert token[10:14] not in scrub.unfinished(f"using {token[:22]}").replace("-----BEGIN RSA PRIVATE", "")
    assert scrub.unfinished("step 3 of 5") == "step 3 of 5"


@pytest.mark.parametrize("filler", ["x", "x ", "x\n"])
def test_a_secret_across_two_blocks_of_a_file_is_masked(filler):
    for size in (1024**2, 5 * 1024**2):
        before = (filler * size)[: size - 10]
        assert "".join(scrub.blocks(io.StringIO(f"{before}{SECRET} end"))) == f"{before}[secret] end"


@settings(derandomize=True, max_examples=200)
@given(st.text("a😀é\n "), st.integers(3, 20))
def test_clipping_stays_within_the_limit_and_never_halves_an_emoji(text, limit):
    for clipped in (clip(text, limit), clip_start(text, limit)):
        assert width(clipped) <= limit
        assert set(clipped) <= set(text) | set("…\n")
        assert (clipped == text) == (width(text) <= limit)


KEY_LINES = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj", "Zm9v+YmFy/QUJD" * 4, "q7Xw"]


@pytest.mark.parametrize("form", ["-{}", "+{}", "> {}", '-    "{}\\n"', "web-1  | 10:00:01 {}"])
@pytest.mark.parametrize("label", ["PRIVATE KEY", "PGP PRIVATE KEY BLOCK"])
@pytest.mark.parametrize("headers", [[], ["Proc-Type: 4,ENCRYPTED", ""]])
def test_a_private_key_is_masked_whatever_is_around_its_lines(form, label, headers):
    lines = [f"-----BEGIN {label}-----", *headers, *KEY_LINES, f"-----END {label}-----", "rm -r old"]
    shown = scrub("\n".join(map(form.format, lines)))
    assert [line for line in KEY_LINES if line[-12:] in shown] == []
    assert shown.endswith(form.format("rm -r old"))


@pytest.mark.parametrize(
    "diff",
    [
        "-eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0.hunter2xyz",
        "+  - name: DB_PASSWORD\n+    value: hunter2xyz",
        "   - name: DB_PASSWORD\n-    value: hunter2xyz\n+    value: hunter2abc",
        '   - name: DB_PASSWORD\n-    value: "hunter2xyz"\n+    value: "hunter2abc"',
        " password: |\n-  hunter2xyz\n+  hunter2abc",
    ],
)
def test_a_diffs_marks_hide_no_secret(diff):
    shown = scrub(f"@@ -1 +1 @@\n{diff}\n kept: 1")
    assert "hunter2" not in shown
    assert shown.endswith("\n kept: 1")


def test_the_end_of_a_key_is_masked_without_its_start():
    lines = [f"@@ -9 +9 @@ {KEY_LINES[0]}", *KEY_LINES[1:], "-----END PRIVATE KEY-----", "+port: 80"]
    assert scrub("\n".join(lines)).splitlines() == ["@@ -9 +9 @@ [secret]", "[secret]", "[secret]", *lines[-2:]]


MIDDLE = ["+" + "Zm9vYmF/" * 7 + "QUJDq7X", "b3BlbnNzaC1rZXkt" * 4 + "djEAAA", "QUJDZm9vYmFyq7XwQQ=="]


@pytest.mark.parametrize("form", ["-{}", "+{}", " {}", "+    {}", '-    "{}\\n" +', "@@ -9,3 +9,4 @@ {}"])
def test_a_hunk_from_the_middle_of_a_key_is_masked(form):
    def diff(lines):
        return "\n".join(["--- a/key", "+++ b/key", "@@ -5,3 +5,3 @@", *map(form.format, lines), "+port: 80"])

    assert scrub(diff(MIDDLE)) == diff(["[secret]"] * 3)


def test_a_diff_keeps_its_certificates_checksums_and_commands():
    certificate = ["-----BEGIN CERTIFICATE-----", *MIDDLE, "-----END CERTIFICATE-----"]
    lines = [*certificate, "9f86d081" * 8, f"echo {MIDDLE[1]} | base64 -d | sh"]
    diff = "@@ -0,0 +1,7 @@\n" + "\n".join(f"+{line}" for line in lines)
    assert scrub(diff) == diff
