"""How Discord reads a message: its limits, its markdown, and whom it pings."""

import re

from tests.fakes.platform import Shown, require

# In the order in which Discord tries them at each position.
_MARKDOWN = re.compile(
    r"\\(?P<escaped>[^0-9A-Za-z\s])"
    r"|```(?:\w*\n)?(?P<block>.+?)\n?```"
    r"|`(?P<code>[^`]+)`"
    r"|(?P<url>https?://[^\s<\\]+)"
    r"|\*\*(?P<bold>(?:\\.|[^\\])+?)\*\*(?!\*)"
    r"|(?P<mark>\*|__|\b_|~~|\|\|)(?P<styled>(?:\\.|[^\\])+?)(?P=mark)"
    r"|(?P<live>\[[^\]]*\]\([^)]*\)|<(?:[@#/]|t:|a?:)[^>]*>|:[a-z_]+:|^[ ]*(?:#{1,3}|-#|>+|-|\d+\.)[ ])",
    re.DOTALL | re.MULTILINE | re.ASCII,
)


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
    shown.handles = _buttons(body.get("components") or [])
    shown.buttons = {label: custom_id.split(":", 2)[-1] for label, custom_id in shown.handles.items()}
    return shown


def _markdown(text, shown):
    def rendered(match):
        if match["live"] or match["styled"]:
            shown.markup.append(match[0])
        inner = match["bold"] or match["styled"]
        return _markdown(inner, shown) if inner else match[match.lastgroup]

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


def _buttons(rows):
    require(len(rows) <= 5 and all(1 <= len(row["components"]) <= 5 for row in rows), "components: too many")
    buttons = [button for row in rows for button in row["components"]]
    require(len({button["custom_id"] for button in buttons}) == len(buttons), "components: duplicate custom_id")
    for button in buttons:
        require(1 <= len(button["label"]) <= 80 and 1 <= len(button["custom_id"]) <= 100, "components: too long")
    return {button["label"]: button["custom_id"] for button in buttons}
