"""How Discord reads a message: its limits, its markdown, and whom it pings."""

import re

from tests.fakes.platform import Shown, require

# In the order in which Discord tries them at each position.
_MARKDOWN = re.compile(
    r"\\(?P<escaped>[^0-9A-Za-z\s])"
    r"|```(?:\w*\n)?(?P<block>.+?)\n?```"
    r"|`` ?(?P<wide_code>.+?) ?``(?!`)"
    r"|`(?P<code>[^`]+)`"
    r"|<(?P<link>https?://[^\s>]+)>"
    r"|(?P<url>https?://[^\s<\\]+)"
    r"|\*\*(?P<bold>(?:\\.|[^\\])+?)\*\*(?!\*)"
    r"|(?P<mark>\*|__|\b_|~~|\|\|)(?P<styled>(?:\\.|[^\\])+?)(?P=mark)"
    r"|(?P<live>\[[^\]]*\]\([^)]*\)|<(?:[@#/]|t:|a?:)[^>]*>|:[a-z_]+:|^[ ]*(?:#{1,3}|-#|>+|-|\d+\.)[ ])",
    re.DOTALL | re.MULTILINE | re.ASCII,
)

_STYLES = {"bold": "bold", "*": "italic", "~~": "strike", "code": "code", "wide_code": "code", "block": "block"}


def read(body):
    content, embeds = body.get("content") or "", body.get("embeds") or []
    require(content or embeds or body.get("attachments"), "Cannot send an empty message")
    require(len(content) <= 2000 and len(embeds) <= 10, "content or embeds: too long")
    require(len(body.get("nonce", "")) <= 25, "nonce: too long")
    shown = Shown(pings=_pings(content, body.get("allowed_mentions")))
    shown.markup += re.findall(r"https?://[\w-]\S+", content)  # Each would get a preview.
    lines, total = [_markdown(re.sub(r"^<@(\d+)>", r"@\1", content), shown)], 0
    for embed in embeds:
        title, description = embed.get("title", ""), embed.get("description", "")
        footer = embed.get("footer", {}).get("text", "")
        require((title + description + footer).strip(), "embeds: empty")
        require(len(title) <= 256 and len(description) <= 4096 and len(footer) <= 2048, "embeds: a part is too long")
        total += len(title + description + footer)
        lines += [_markdown(title, shown), _markdown(description, shown), footer]
    require(total <= 6000, "embeds: over 6000 in all")
    shown.text = "\n".join(line for line in lines if line).replace("\u200b", "")
    for url in (embed["image"]["url"] for embed in embeds if "image" in embed):
        attached = [f"attachment://{each['filename']}" for each in body.get("attachments", [])]
        require(url in attached and re.fullmatch(r"attachment://[\w.-]+", url, re.ASCII), "embeds: not a URL")
    _read_components(body.get("components") or [], shown)
    return shown


def read_modal(modal):
    require(1 <= len(modal["title"]) <= 45 and 1 <= len(modal["custom_id"]) <= 100, "title or custom_id: too long")
    require(1 <= len(modal["components"]) <= 5, "components: too many")
    lines = [modal["title"]]
    for label in modal["components"]:
        field = label["component"]
        require((label["type"], field["type"]) == (18, 4) and field["style"] in (1, 2), "components: wrong type")
        require(1 <= len(label["label"]) <= 45 and len(label.get("description", "")) <= 100, "label: too long")
        require(len(field.get("placeholder", "")) <= 100, "placeholder: too long")
        require(len(field.get("value", "")) <= field.get("max_length", 4000) <= 4000, "value: too long")
        lines += [label["label"], label.get("description"), field.get("placeholder"), field.get("value")]
    return Shown("\n".join(filter(None, lines)), is_prompt=True)


def _markdown(text, shown):
    def rendered(match):
        if match["live"] or match["styled"]:
            shown.markup.append(match[0])
        inner = match["bold"] or match["styled"]
        text = _markdown(inner, shown) if inner else match[match.lastgroup]
        if style := _STYLES.get(match["mark"] or match.lastgroup):
            shown.styled.append((style, text))
        return text

    return _MARKDOWN.sub(rendered, text)


def _pings(content, allowed):
    """Only content pings, never an embed. Escaping does not stop it: `allowed_mentions` does."""
    allowed = {"parse": ["users", "roles", "everyone"]} if allowed is None else allowed
    parse = allowed.get("parse", [])
    users = [
        user for user in re.findall(r"<@!?(\d+)>", content) if "users" in parse or user in allowed.get("users", [])
    ]
    is_broadcast = ("everyone" in parse and re.search("@everyone|@here", content)) or (
        "roles" in parse and "<@&" in content
    )
    return list(dict.fromkeys(users)) + (["everyone"] if is_broadcast else [])


def _read_components(rows, shown):
    require(len(rows) <= 5 and all(1 <= len(row["components"]) <= 5 for row in rows), "components: too many")
    controls = [(control, row) for row in rows for control in row["components"]]
    require(len({control["custom_id"] for control, _ in controls}) == len(controls), "components: duplicate custom_id")
    for control, row in controls:
        require(1 <= len(control["custom_id"]) <= 100, "components: too long")
        if control["type"] == 3:
            require(len(row["components"]) == 1, "components: a select fills its row")
            _read_select(control, shown)
        else:
            require(1 <= len(control["label"]) <= 80, "components: too long")
            shown.handles[control["label"]] = control["custom_id"]
            shown.buttons[control["label"]] = control["custom_id"].split(":", 2)[-1]


def _read_select(select, shown):
    options = select["options"]
    require(1 <= len({option["value"] for option in options}) == len(options) <= 25, "options: too many, or alike")
    require(len(select.get("placeholder", "")) <= 150, "placeholder: too long")
    for option in options:
        label, value = option["label"], option["value"]
        require(1 <= len(label) <= 100 and 1 <= len(value) <= 100, "options: too long")
        shown.handles[label] = {"component_type": 3, "custom_id": select["custom_id"], "values": [value]}
        shown.choices[label] = value.split(":", 2)[-1]
