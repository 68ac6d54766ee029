"""How Telegram reads a message: its HTML, its limits, and what it makes tappable by itself."""

import re
from html.parser import HTMLParser

from tests.fakes import pictures
from tests.fakes.platform import Shown, require

FILE_FIELDS = ("document", "photo", "animation")
_TAGS = {"a", "b", "blockquote", "code", "i", "pre", "s", "u"}
_STYLES = {"b": "bold", "i": "italic", "s": "strike", "code": "code", "pre": "block"}
_MAX_ENTITIES = 100
_URL = re.compile(r"https?://[\w-]+\.\S+")
_TAPPABLE = re.compile(r"(?<![\w/<>])/[A-Za-z0-9_]{1,64}(?![\w/<>])|(?<!\w)@[A-Za-z0-9_]{2,32}(?!\w)")


class _Html(HTMLParser):
    def __init__(self):
        super().__init__()
        self.text = ""
        self.outside_code = ""
        self.styled = []
        self.links = []
        self.link_offsets = []
        self.open_tags = []
        self._entities = 0

    def handle_starttag(self, tag, attributes):
        require(tag in _TAGS, f"can't parse entities: unsupported start tag {tag}")
        require(tag != "blockquote" or tag not in self.open_tags, "can't parse entities: nested blockquote")
        self.open_tags.append(tag)
        self._entities += 1
        if tag == "a":
            self.links.append(dict(attributes).get("href", ""))
            self.link_offsets.append(len(self.text.encode("utf-16-le")) // 2)

    def handle_endtag(self, tag):
        require(self.open_tags[-1:] == [tag], f"can't parse entities: unmatched end tag {tag}")
        self.open_tags.pop()

    def handle_data(self, data):
        self.text += data
        self.styled += [(_STYLES[tag], data) for tag in self.open_tags if tag in _STYLES]
        is_code = {"code", "pre"} & set(self.open_tags) and self._entities <= _MAX_ENTITIES
        self.outside_code += " " if is_code else data


def read(fields):
    is_caption = any(kind in fields for kind in FILE_FIELDS)
    raw = fields.get("caption" if is_caption else "text", "")
    require(len(raw.encode()) <= 32768, "text is too long")
    parsed = _Html()
    if fields.get("parse_mode") == "HTML":
        require(not re.search(r"<(?!/?[a-z]+[ >])", raw), "can't parse entities: unexpected <")
        parsed.feed(raw)
        parsed.close()
        require(not parsed.open_tags, "can't parse entities: a tag is not closed")
    else:
        parsed.handle_data(raw)
    require(is_caption or parsed.text.strip(), "message text is empty")
    require(len(parsed.text) <= (1024 if is_caption else 4096), "message is too long")

    tappable = _TAPPABLE.findall(_URL.sub(" ", parsed.outside_code))
    mentions = [link.removeprefix("tg://user?id=") for link in parsed.links if link.startswith("tg://user?id=")]
    has_previews = not is_caption and not fields.get("link_preview_options", {}).get("is_disabled")
    handles = _keyboard(fields.get("reply_markup", {}).get("inline_keyboard", []))
    buttons = {label: data.partition(":")[2] for label, data in handles.items()}
    controls = fields.get("reply_markup", {})
    require(1 <= len(controls.get("input_field_placeholder", "-")) <= 64, "REPLY_MARKUP_INVALID")
    return Shown(
        text=parsed.text.replace("\u200b", ""),
        buttons=buttons,
        choices=buttons,
        styled=parsed.styled,
        is_prompt=bool(controls.get("force_reply")),
        pings=mentions + [word for word in tappable if word.startswith("@")],
        markup=tappable
        + [link for link in parsed.links if not link.startswith("tg://user")]
        + (_URL.findall(parsed.outside_code) if has_previews else []),
        handles=handles,
    )


def link_entities(fields):
    parsed = _Html()
    parsed.feed(fields.get("text", ""))
    links = zip(parsed.links, parsed.link_offsets, strict=True)
    return [{"type": "text_link", "offset": offset, "length": 2, "url": url} for url, offset in links]


def photo_problem(data):
    if len(data) > 10 * 1024 * 1024:
        return "file is too big for a photo"
    if not pictures.is_decodable(data):
        return "IMAGE_PROCESS_FAILED"
    short, long = sorted(pictures.size_of(data))
    return "PHOTO_INVALID_DIMENSIONS" if short + long > 10_000 or long > 20 * short else None


def _keyboard(rows):
    buttons = [button for row in rows for button in row]
    require(len(buttons) <= 100 and all(len(row) <= 8 for row in rows), "reply markup is too long")
    for button in buttons:
        require(button["text"] and 1 <= len(button["callback_data"].encode()) <= 64, "BUTTON_DATA_INVALID")
    return {button["text"]: button["callback_data"] for button in buttons}
