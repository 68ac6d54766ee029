"""The files that go with a result."""

from ledger.delivery.notices import Notice
from ledger.flows import records as flows
from ledger.tasks import files
from ledger.tasks.files import MAX_FILES, StoredFile
from ledger.transaction import Tx


async def of(tx: Tx, notice: Notice) -> list[StoredFile]:
    """Return its task's attachments. A job that is a flow has those of its steps: the last of each name."""
    found = await files.attachments(tx, notice.task_id) if notice.task_id else []
    # A scheduled flow's result is sent by its cron run.
    for flow in await flows.select(
        tx, "flow_id = :flow OR source_task_id = :task", flow=notice.flow_id, task=notice.task_id
    ):
        if flow.runs_steps and (plan := flow.plan) and plan.job:
            for task_id in await tx.column(
                """SELECT task_id FROM task_runs WHERE parent_flow_id = :id AND EXISTS (
                       SELECT 1 FROM task_files WHERE task_id = task_runs.task_id
                       AND NOT (name IN :masked) AND substr(name, 1, 1) <> '/') ORDER BY ended_at, seq""",
                id=flow.flow_id,
                masked=list(files.MASKED),
            ):
                found += await files.attachments(tx, task_id)
    return list({file.name: file for file in found}.values())[-MAX_FILES:]
