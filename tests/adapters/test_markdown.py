"""An agent's Markdown, from its source to what each platform shows."""

import random
import re

import pytest

from adapters import prose
from adapters.contract import MAX_CARD_TEXT, Card
from bot.presentation.markdown import parse

ANSWER = """## What I did

The bug was **a race** in `poll()`, *not* ~~the cache~~. See [the docs](https://example.com/a_(b)_c).

1. Fixed `a_b*c`
   - in two places
2. Ran [the tests](tests/test_poll.py)

```python
if a < b and c & d:
    print("**no**")
```

> It was flaky.

| Test | Time |
|---|--:|
| poll | 2s |
"""


async def test_each_part_is_shown_in_the_platform_s_own_way(harness):
    post = await harness.send(harness.chat, Card("done", body=parse(ANSWER), output="**plain**"))

    assert set(post.styled) >= {
        ("bold", "a race"),
        ("italic", "not"),
        ("strike", "the cache"),
        ("code", "a_b*c"),
        ("code", "tests/test_poll.py"),
        ("block", 'if a < b and c & d:\n    print("**no**")'),
        ("block", "Test  Time\n----  ----\npoll  2s"),
        ("block", "**plain**"),
    }
    is_discord = harness.fake.name == "discord"
    assert "### What I did" in post.text if is_discord else ("bold", "What I did") in post.styled
    assert f"1. Fixed a_b*c\n   {'-' if is_discord else '•'} in two places\n2. Ran the tests" in post.text
    assert "See the docs (https://example.com/a_(b)_c)." in post.text
    assert ("```" in post.text, harness.fake.violations) == (False, [])


async def test_it_pings_nobody_and_hides_no_address(harness):
    source = (
        "@everyone @here <@55> <@&1> <!channel> <@U1> **@**ana @a*na* &#64;ana http://host/@ana /tasks [me](tg://user?id=111)\n\n"
        "[https://bank.example](https://evil.example/1) ![chart](https://evil.example/2) [see][r] "
        r'\[x\](https://evil.example/4) <a href="https://evil.example/5">y</a> [z](https://bаnk.example)'
        "\n\n[r]: https://evil.example/3"
    )
    post = await harness.send(harness.chat, Card(body=parse(source)))
    assert (post.pings, harness.fake.violations) == ([], [])
    assert [each for each in post.markup if "evil" in each or "<" in each or "/tasks" in each] == []
    assert re.findall(r"evil\.example/(\d)", post.text) == list("12345")
    assert "https://xn--bnk-6cd.example" in post.text


async def test_a_long_answer_is_split_with_nothing_lost_and_its_code_still_code(harness):
    pick, numbers = random.Random(7), iter(range(10**6))
    shapes = ("{}", "**{}**", "`{}`", "***~~{}~~***", "@{}", "<{}>&", "😀{}", r"\*\_{}\|", "https://e.example/{}")

    def words(count, shapes=shapes):
        return " ".join(pick.choice(shapes).format(f"w{next(numbers)}w") for _ in range(count))

    code = [f"    {words(6, ['{}', '``{}'])}" for _ in range(150)]
    parts = [
        words(400),
        "# " + words(3),
        "\n".join(["```sh", *code, "```"]),
        "\n".join(f"{'   ' * (n % 2)}1. {words(1, ['{}'])}" for n in range(200)),
        "\n".join(f"> {words(1)}" for _ in range(200)),
    ]
    posts = []
    for part in (parts[0], "\n\n".join(parts[1:3]), *parts[3:]):
        for page in prose.pages(parse(part), MAX_CARD_TEXT):
            assert page[-1].kind is not prose.BlockKind.HEADING
            posts.append(await harness.send(harness.chat, Card(body=page)))

    shown = re.findall(r"w(\d+)w", "\n".join(post.text for post in posts))
    assert shown == re.findall(r"w(\d+)w", "".join(parts))
    blocks = [text.replace("\u200b", "") for post in posts for style, text in post.styled if style == "block"]
    assert "\n".join(blocks).split("\n") == code
    assert ([post.pings for post in posts if post.pings], harness.fake.violations) == ([], [])


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ('{"a_b": "*c*"}', '{"a_b": "*c*"}'),
        (">" * 200 + " deep", ">" * 200 + " deep"),
        ("*" * 900 + "a" + "*" * 900, "*" * 900 + "a" + "*" * 900),
        ("```\nnever closed", "never closed"),
        ("one\r\ntwo \u202egpj.exe", "one\ntwo gpj.exe"),
        ("7. a\n8. b", "7. a\n8. b"),
        (f"| Name | Why |\n|-|-|\n| a | {'long ' * 12}|", f"• Name: a · Why: {'long ' * 11}long"),
        (r"key hunter\_2 and `hunter_2`", "key [secret] and [secret]"),
    ],
    ids=["json", "deep quote", "deep emphasis", "open fence", "controls", "numbers", "wide table", "secret"],
)
def test_awkward_markdown_keeps_its_words(source, shown):
    assert prose.as_text(parse(source, lambda text: text.replace("hunter_2", "[secret]"))) == shown
