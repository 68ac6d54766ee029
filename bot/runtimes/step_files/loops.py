"""Read the keys of a `for_each`, other than its steps."""

import re
from dataclasses import replace

from bot.runtimes.step_files import arguments as args
from bot.runtimes.step_files import values
from bot.runtimes.step_files.problems import Problems
from bot.runtimes.step_files.references import ID, Scope
from bot.runtimes.step_files.tree import Node, StepFileError
from ledger.flows.plan import MAX_ITEMS, Loop
from ledger.flows.references import fixed, parsed
from taskbell_client.durations import LONGEST

MAX_CONCURRENCY = 100


def loop_of(keys: dict[str, Node], scope: Scope, problems: Problems) -> Loop:
    loop, listed = Loop(), keys["for_each"]
    with problems.noted():
        items = (
            scope.whole(listed, "`for_each`")
            if isinstance(listed.value, str)
            else (args.text_of(_filled(listed, scope)),)
        )
        if (known := fixed(items)) is not None and not isinstance(parsed(known), list):
            raise StepFileError(listed.line, "`for_each` takes a list, an argument that is one, or $STEP.json.")
        if known is not None and len(parsed(known)) > MAX_ITEMS:
            raise StepFileError(listed.line, f"A flow's loops are limited to {MAX_ITEMS:,} items.")
        loop = Loop(items=items)

    def number(key: str, least: int, most: int) -> int:
        with problems.noted():
            if key in keys:
                filled = replace(keys[key], value=scope.fixed_text(keys[key], f"`{key}`"))
                return values.number(filled, f"`{key}`", least, most)
        return least

    loop = replace(
        loop,
        concurrency=number("concurrency", 1, MAX_CONCURRENCY),
        batch_size=number("batch_size", 1, MAX_ITEMS),
        pause=number("pause_ms", 0, LONGEST),
    )
    item, index = (
        keys[f"{own}_var"].text(f"`{own}_var`") if f"{own}_var" in keys else own for own in ("item", "index")
    )
    if item == index or not (re.fullmatch(ID, item) and re.fullmatch(ID, index)):
        raise StepFileError(listed.line, "`item_var` and `index_var` are two names of letters, digits, - and _.")
    return replace(loop, item_name=item, index_name=index)


def _filled(node: Node, scope: Scope) -> Node:
    """Fill in the arguments in a list of items that is written in place."""
    if isinstance(node.value, list):
        return replace(node, value=[_filled(each, scope) for each in node.value])
    if isinstance(node.value, dict):
        return replace(node, value={key: _filled(each, scope) for key, each in node.value.items()})
    if node.value and "$" in node.value:
        return replace(node, value=scope.fixed_text(node, "An item that is written in place"), is_quoted=True)
    return node
