"""The steps of market-brief.yaml. They work offline: replace `fetch` to read real sources."""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path


def fetch(source: dict, now: datetime) -> tuple[str, datetime]:
    """A made-up headline, and the time that it is true as of."""
    return source["headline"], now - timedelta(hours=source["hoursOld"])


def preflight(sources: str, outbox: str) -> None:
    try:
        count = len(json.loads(Path(sources).read_text()))
        Path(outbox).expanduser().mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"Preflight failed: {error}")
    print(f"{count} sources are ready")


def collect(sources: str, stale_after_hours: str) -> None:
    items, now = [], datetime.now(UTC).replace(microsecond=0)
    for source in json.loads(Path(sources).read_text()):
        headline, as_of = fetch(source, now)
        items.append(
            {
                "headline": headline,
                "sourceUrl": source["sourceUrl"],
                "retrievedAt": now.isoformat(),
                "asOf": as_of.isoformat(),
                "stale": now - as_of > timedelta(hours=float(stale_after_hours)),
            }
        )
    json.dump(items, sys.stdout)


def summarise() -> None:
    for item in sorted(json.load(sys.stdin), key=lambda item: item["stale"]):
        print(f"- {'[STALE] ' if item['stale'] else ''}{item['headline']}")
        print(f"  {item['sourceUrl']}, as of {item['asOf']}, retrieved {item['retrievedAt']}")


def deliver(outbox: str) -> None:
    path = Path(outbox).expanduser() / f"market-brief-{datetime.now(UTC):%Y-%m-%d}.md"
    path.write_text(sys.stdin.read())
    print(f"Delivered {path}")


if __name__ == "__main__":
    {"preflight": preflight, "collect": collect, "summarise": summarise, "deliver": deliver}[sys.argv[1]](*sys.argv[2:])
