"""`taskbell status`, and the audit and maintenance of tasks."""

from typing import Annotated, Any

import typer

from bot.cli import common
from bot.cli.checks import print_status
from bot.cli.common import AsJson, print_json, with_ledger
from bot.errors import did_you_mean
from bot.operations import trouble, views
from bot.presentation.phrases import joined, roughly
from ledger.checks import listing as check_listing
from ledger.database import Ledger
from ledger.maintenance import audit
from ledger.maintenance.audit import Finding, Severity, SubjectKind
from ledger.nodes import AccountHealth
from ledger.tasks import listing
from ledger.tasks.records import Status
from ledger.transaction import Tx
from taskbell_client.text import one_line, plural

_FINDINGS_IN_STATUS = 5
_IN_WORDS = {"tasks": "Tasks", "taskFlows": "Flows", "sessions": "Sessions", "cleanupStamped": "stamped for cleanup"}


def status(as_json: AsJson = False) -> None:
    """Show the task counts, and what is wrong now."""

    async def show(tx: Tx) -> None:
        counts, summary, service = await listing.counts(tx), await audit.summary(tx), await views.running_service(tx)
        nodes = await views.running_services(tx)
        wrong, checks = await trouble.present(tx, summary), await check_listing.counts(tx)
        if as_json:
            accounts = [_account_json(account) for account in service.accounts] if service else []
            where = {"host": service.host, "pid": service.pid} if service else {}
            parts = {"service": {"running": service is not None, **where}, "accounts": accounts}
            parts["nodes"] = [{"node": node.node, "host": node.host, "pid": node.pid} for node in nodes]
            audits = {
                "taskAudit": summary.to_json(SubjectKind.TASK),
                "taskFlowAudit": summary.to_json(SubjectKind.FLOW),
            }
            print_json({"tasks": counts.to_json(), "checks": checks.to_json(), **audits, **parts, "trouble": wrong})
            return
        queued, running = (f"{counts.by_status[each]} {each}" for each in (Status.QUEUED, Status.RUNNING))
        issues, audited = plural(counts.failures, "issue"), f"audit {_verdict(summary)}"
        print("Tasks", joined(f"{counts.active} active", queued, running, issues, audited, f"{counts.total} tracked"))
        over = f" The {'issue is an earlier failure' if counts.failures == 1 else 'issues are earlier failures'}."
        print(f"Trouble now: {joined(*wrong)}" if wrong else f"No trouble now.{over if counts.failures else ''}")
        for finding in await audit.findings(tx, limit=_FINDINGS_IN_STATUS):
            what = f"{finding.severity} {finding.code} {one_line(finding.subject.ref, 40)}"
            print(f"  {what}: {finding.detail} Run: {finding.fix}")
        if summary.count() > _FINDINGS_IN_STATUS:
            print(f"  +{summary.count() - _FINDINGS_IN_STATUS} more. Run: taskbell tasks audit")
        if checks.total:
            await print_status(tx, checks)
        if service is None:
            print("Service not running, so nothing is being sent. Start it with: taskbell serve")
            return
        for node in nodes:
            print(f"Service running on {node.node if len(nodes) > 1 else node.host}, pid {node.pid}")
            for line in node.accounts or ["No platform is set up, so notices stay queued."]:
                print(f"  {line}")
        if len({node.settings_digest for node in nodes}) > 1:
            print("The nodes have different people, accounts, jobs or agents. Give them all the same settings.")

    with_ledger(lambda ledger: ledger.read(show))


def audit_tasks(
    severity: Annotated[Severity | None, typer.Option(help="Only findings of this severity.")] = None,
    code: Annotated[str | None, typer.Option(help="Only findings with this code.")] = None,
    limit: common.Limit = None,
    fail_on: Annotated[Severity | None, typer.Option(help="Exit 1 if a finding is at least this severe.")] = None,
    as_json: AsJson = False,
) -> None:
    """List what looks wrong. Errors come first, each with the command that mends it."""
    if code is not None and code not in audit.CODES:
        hint = did_you_mean(code, audit.CODES) or f" The codes are {', '.join(audit.CODES)}."
        raise typer.BadParameter(f"There is no code {code!r}.{hint}", param_hint="--code")

    async def show(tx: Tx) -> audit.Summary:
        summary = await audit.summary(tx)
        found = await audit.findings(tx, severity, code, limit or (None if as_json else 50))
        matching = summary.count(severity, code)
        if as_json:
            counts = {"count": summary.count(), "filteredCount": matching, "displayed": len(found)}
            filters = {"severity": severity, "code": code, "limit": limit}
            listed = [finding.to_json(tx.people) for finding in found]
            print_json(counts | {"filters": filters, "summary": summary.to_json_by_kind(), "findings": listed})
        else:
            _print_findings(summary, found, matching)
        return summary

    summary = with_ledger(lambda ledger: ledger.read(show))
    failing = summary.count(Severity.ERROR, code) if fail_on is Severity.ERROR else summary.count(severity, code)
    raise typer.Exit(1 if fail_on and failing else 0)


def maintain(
    apply: Annotated[bool, typer.Option("--apply", help="Run the sweep, and do not only preview it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Preview or run the sweep: settle overdue tasks, and remove old ones."""
    from bot.service import sweep

    settings = common.settings()

    async def run(ledger: Ledger) -> dict[str, Any]:
        before = await ledger.read(audit.summary)
        done = await (sweep.sweep(settings, ledger, truncate_log=True) if apply else sweep.preview(settings, ledger))
        after = await ledger.read(audit.summary) if apply else before
        if not as_json:
            for part, counts in done.to_json().items():
                counted = joined(*(f"{count} {_IN_WORDS.get(name, name)}" for name, count in counts.items()))
                print(f"{_IN_WORDS[part]}{'' if apply else ', if it ran now'}: {counted}")
            verdicts = f"Audit before: {_verdict(before)}. After: {_verdict(after)}."
            print(verdicts if apply else "Nothing was changed. Add --apply to run it.")
        audits = {"auditBefore": before.to_json_by_kind(), "auditAfter": after.to_json_by_kind()}
        return {"mode": "apply" if apply else "preview", "maintenance": done.to_json(), **audits}

    report = with_ledger(run, settings)
    if as_json:
        print_json(report)


def _account_json(health: AccountHealth) -> dict[str, Any]:
    failing = {"failingSince": health.failing_since, "failure": health.failure} if health.failing_since else {}
    return {
        "channel": health.channel,
        "account": health.account,
        "state": health.state,
        "detail": health.detail,
    } | failing


def _verdict(summary: audit.Summary) -> str:
    errors, warnings = summary.count(Severity.ERROR), summary.count(Severity.WARN)
    parts = [plural(count, noun) for count, noun in ((errors, "error"), (warnings, "warning")) if count]
    return ", ".join(parts) or "clean"


def _print_findings(summary: audit.Summary, found: list[Finding], matching: int) -> None:
    print(f"Audit: {_verdict(summary)}")
    for finding in found:
        subject = finding.subject
        about = joined(one_line(subject.ref, 40), subject.title, subject.status, roughly(finding.age))
        print(f"\n{finding.severity} {finding.code}: {about}")
        print(f"  {finding.detail}\n  Run: {finding.fix}")
    if matching > len(found):
        print(f"\n+{matching - len(found)} more. Use --limit, a filter, or --json.")
