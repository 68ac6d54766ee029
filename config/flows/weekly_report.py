"""The steps of weekly-report.yaml. They work offline, on made-up tickets."""

import csv
import json
import sys
from datetime import date
from pathlib import Path


def gather(team: str) -> None:
    with Path("tickets.csv").open(newline="") as file:
        json.dump({"team": team, "tickets": [row for row in csv.DictReader(file) if row["team"] == team]}, sys.stdout)


def generate() -> None:
    gathered = json.load(sys.stdin)
    print(f"# Weekly report: {gathered['team']}")
    for state in ("closed", "open"):
        titles = [ticket["title"] for ticket in gathered["tickets"] if ticket["state"] == state]
        print(f"\n{len(titles)} {state}", *(f"- {title}" for title in titles), sep="\n")


def deliver(outbox: str) -> None:
    path = Path(outbox).expanduser() / f"weekly-report-{date.today()}.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(sys.stdin.read())
    print(f"Delivered {path}")


if __name__ == "__main__":
    {"gather": gather, "generate": generate, "deliver": deliver}[sys.argv[1]](*sys.argv[2:])
