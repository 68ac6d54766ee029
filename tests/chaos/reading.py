"""Read the chats after a chaos run, as their people would."""

import re
from collections import Counter, defaultdict

ICONS = {"succeeded": "✅", "failed": "❌"}
REPEAT = "may be a repeat"


class Chats:
    def __init__(self, fakes, plan, known_cards=()):
        """A card may stay a placeholder only if its address and id are not among `known_cards`."""
        self._known_cards = known_cards
        self._by_title = {work.title: work for work in plan}
        self.copies = defaultdict(list)  # The platform of each, and whether it is labelled.
        self.question_ids = {}
        self.misplaced = []
        self.seen = Counter()
        self._up_to_date = defaultdict(list)  # For each card and question, whether each copy shows the end.
        for platform, fake in fakes.items():
            for post in fake.posts:
                self._read(platform, post)

    @property
    def lost(self):
        owed = []
        for title, work in self._by_title.items():
            owed += [("result", title), *(("file", name) for name in work.files)]
            owed += [("question", title)] if work.way in ("approval", "question") else []
            owed += [("alert", title)] if work.way == "check" else []
        return [each for each in owed if each not in self.copies]

    @property
    def stale(self):
        """A question that was repeated with a label may have an earlier copy whose id the platform never told."""
        return [
            each
            for each, current in self._up_to_date.items()
            if not (any if each[0] == "question" and any(label for _, label in self.copies[each]) else all)(current)
        ]

    def _read(self, platform, post):
        # On Discord, the line that pings someone repeats the embed's title, for their lock screen.
        has_ping_line = platform == "discord" and post.pings and not post.edits
        text = post.text.partition("\n")[2] if has_ping_line else post.text
        named = re.findall(r"(?:(\S) )?(work\d+x)", text)
        is_labelled = REPEAT in post.text
        self.seen["Digests"] += len({title for _, title in named}) > 1 and not post.is_reply
        for icon, title in named:
            work = self._by_title[title]
            if post.address not in work.belongs_in:
                self.misplaced.append((title, post.address))
            elif post.file:
                if work.files.get(post.file[0]) == post.file[1]:
                    self._count("file", post.file[0], "slack files" if platform == "slack" else platform, is_labelled)
            elif post.is_reply:
                break
            elif re.findall("[🔴✅❌]", text.partition(title)[0])[-1:] == ["🔴"]:
                # A cron job's failure is told by its check's alert.
                self._count("alert" if work.way == "check" else "result", title, platform, is_labelled)
            elif work.way == "check":
                self._count("result", title, platform, is_labelled)
            elif "Go on?" in text and "flow · " not in text:
                self._count("question", title, platform, is_labelled)
                self.question_ids[title] = re.search(r"(\w+) · (needs an|needs approval|approved)", text)[1]
                self._up_to_date["question", title].append(not post.buttons and "approved" in text)
                break
            elif "Its result will come" in text:
                if (post.address, str(post.id)) in self._known_cards:
                    self._up_to_date["live card", title].append(False)
                self.seen["Placeholders left"] += 1
                break
            elif post.edits or re.search("(running|queued) for|flow · ", text):
                self._count("live card", title, platform, is_labelled)
                self._up_to_date["live card", title].append(icon == ICONS[work.status])
                break
            elif icon == ICONS[work.status]:
                self.seen["Sent messages"] += work.way == "message" and ("result", title) not in self.copies
                self._count("result", title, platform, is_labelled)

    def _count(self, kind, name, platform, is_labelled):
        if kind != "result" and (kind, name) not in self.copies:
            self.seen[f"{kind.capitalize()}s"] += 1
        self.copies[kind, name].append((platform, is_labelled))
