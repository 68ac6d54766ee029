"""How Slack reads a message: Block Kit and its limits, and what mrkdwn brings to life."""

import html
import json
import re

from tests.fakes.platform import Shown, require

_CONTROL = re.compile(r"<([^<>\n]+)>")
_CODE = re.compile(r"```(.+?)```|`([^`\n]+)`", re.DOTALL)
_MARKUP = re.compile(r"(?<!\w)([*_~])\S(?:.*?\S)?\1(?!\w)|:[a-z_]+:|https?://\S+")


def read(fields):
    text, blocks = fields.get("text") or "", fields.get("blocks") or []
    require(text or blocks, "no_text")
    require(len(text) <= 4000, "msg_too_long")
    require(len(blocks) <= 50, "invalid_blocks")
    require(len(json.dumps(blocks, ensure_ascii=False)) <= 13_000, "msg_blocks_too_long")
    block_ids = [block["block_id"] for block in blocks if "block_id" in block]
    require(len(set(block_ids)) == len(block_ids), "invalid_blocks")

    shown = Shown()
    _read_controls(text, shown)
    lines, ref = [], ""
    for block in blocks:
        require(block.get("elements"), "invalid_blocks")
        if block["type"] == "rich_text":
            lines += [_rich_text(part, shown) for part in block["elements"]]
            inner = (element for part in block["elements"] for element in part["elements"])
            ref = next((element["text"] for element in inner if element.get("style", {}).get("code")), "")
        elif block["type"] == "context":
            require(len(block["elements"]) <= 10, "invalid_blocks")
            lines += [_plain_text(element, 3000, shown) for element in block["elements"]]
        else:
            require(block["type"] == "actions", "invalid_blocks")
            _read_buttons(block, ref if re.fullmatch(r"entry-\d+", block["block_id"]) else "", shown)
    shown.text = ("\n".join(lines) if blocks else _mrkdwn(text, shown)).replace("\u200b", "")
    shown.pings = list(dict.fromkeys(shown.pings))
    return shown


def read_modal(view):
    shown = Shown(is_prompt=True)
    require(view["type"] == "modal" and len(view.get("private_metadata", "")) <= 3000, "invalid_arguments")
    lines = [_plain_text(view["title"], 24, shown)]
    _plain_text(view["submit"], 24, shown)  # A modal with an input must have it.
    for block in view["blocks"]:
        if block["type"] == "rich_text":
            lines += [_rich_text(part, shown) for part in block["elements"]]
            continue
        field = block["element"]
        require((block["type"], field["type"]) == ("input", "plain_text_input"), "invalid_arguments")
        require(len(field.get("initial_value", "")) <= field.get("max_length", 3000) <= 3000, "invalid_arguments")
        hint = _plain_text(field["placeholder"], 150, shown) if "placeholder" in field else ""
        lines += [_plain_text(block["label"], 2000, shown), hint, field.get("initial_value")]
    shown.text = "\n".join(filter(None, lines))
    return shown


def _read_controls(text, shown):
    for control in _CONTROL.findall(text):
        if control.startswith(("@", "!")):
            shown.pings.append(control[1:].partition("|")[0] if control[0] == "@" else "everyone")
        else:
            shown.markup.append(control)


def _mrkdwn(text, shown):
    shown.markup += [match[0] for match in _MARKUP.finditer(_CODE.sub(" ", text))]
    return html.unescape(_CODE.sub(lambda code: code[1] or code[2], text))


def _rich_text(part, shown):
    require(part["elements"], "invalid_blocks")
    if part["type"] == "rich_text_list":
        require(part["style"] in ("bullet", "ordered") and 0 <= part.get("indent", 0) <= 8, "invalid_blocks")
        require(all(item["type"] == "rich_text_section" for item in part["elements"]), "invalid_blocks")
        items, indent = enumerate(part["elements"], part.get("offset", 0) + 1), "   " * part.get("indent", 0)
        bullet = "•" if part["style"] == "bullet" else "{}."
        return "\n".join(f"{indent}{bullet.format(number)} {_rich_text(item, shown)}" for number, item in items)
    pieces = []
    for element in part["elements"]:
        if element["type"] == "user":
            shown.pings.append(element["user_id"])
            pieces.append(f"@{element['user_id']}")
        elif element["type"] == "link":
            shown.markup += [element["url"]] if "text" in element else []
            pieces.append(element.get("text", element["url"]))
        else:
            require(element["type"] == "text" and element["text"], "invalid_blocks")
            styles = ["block"] if part["type"] == "rich_text_preformatted" else element.get("style", {})
            shown.styled += [(style, element["text"]) for style in styles]
            pieces.append(element["text"])
    return "".join(pieces)


def _plain_text(element, limit, shown):
    require(element["type"] == "plain_text" and 1 <= len(element["text"]) <= limit, "invalid_blocks")
    if element.get("emoji", True):
        shown.markup += re.findall(r":[a-z_]+:", element["text"])
    return element["text"]


def _read_buttons(block, ref, shown):
    buttons = block["elements"]
    require(len({button["action_id"] for button in buttons}) == len(buttons) <= 25, "invalid_blocks")
    for button in buttons:
        if button["type"] == "static_select":
            _read_select(button, block, shown)
            continue
        require(1 <= len(button["value"]) <= 2000 and len(button["action_id"]) <= 255, "invalid_blocks")
        label = f"{_plain_text(button['text'], 75, shown)} {ref}".strip()
        shown.buttons[label] = button["value"].partition("|")[2]
        shown.handles[label] = button | {"block_id": block["block_id"]}


def _read_select(select, block, shown):
    require(1 <= len(select["options"]) <= 100, "invalid_blocks")
    _plain_text(select["placeholder"], 150, shown)
    for option in select["options"]:
        require(1 <= len(option["value"]) <= 150, "invalid_blocks")
        label = _plain_text(option["text"], 75, shown)
        shown.choices[label] = option["value"].partition("|")[2]
        picked = {"type": "static_select", "action_id": select["action_id"], "selected_option": option}
        shown.handles[label] = picked | {"block_id": block["block_id"]}
