"""Make the task for a step's command or agent, with its references filled in."""

import os
import re
from dataclasses import replace

from ledger.errors import Invalid
from ledger.flows import environment
from ledger.flows.plan import Block, Loop, Parallel, Plan, Step, SubFlow
from ledger.flows.records import Flow
from ledger.flows.references import Reference, Use, Variable, sole_reference
from ledger.flows.results import Results
from ledger.tasks import creation
from ledger.tasks import records as tasks
from ledger.tasks.attempts import Pool
from ledger.tasks.creation import NewTask
from ledger.tasks.launches import Command, Launch, Prompt
from ledger.tasks.ownership import Requester
from ledger.tasks.records import MAIN, MAX_TASK_BYTES, SERVICE, NotifyPolicy, Runtime, Task
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable
from taskbell_client.text import one_line

_UNLIMITED = 2**31 - 1


def title_of(flow: Flow, path: str) -> str:
    return f"{one_line(flow.title, 50)} › {path}"


async def launch(tx: Tx, flow: Flow, plan: Plan, results: Results, path: str, node: str) -> Task:
    """Create a step's task. `node` is where the flow's commands have run so far, if anywhere."""
    step, around = plan.step_at(path), _steps_around(plan, path)
    assert step.launch is not None
    work: Launch = replace(step.launch, secrets=plan.secrets, node=node)
    if source := await results.piped_task(step.stdin, path):
        work = replace(work, input_task_id=source)
    elif step.stdin is not None:
        work = replace(work, input_text=await results.text(step.stdin, path))
    if isinstance(work, Command):
        work = await _with_variables(work, plan, results, path, [*around, step])
    elif step.prompt:
        work = replace(work, text=printable(await results.text(step.prompt, path)))
        if len(work.text.encode()) + len((work.input_text or "").encode()) > MAX_TASK_BYTES:
            raise Invalid("Its prompt and input are over 256 KiB. Have an earlier step shorten them.")
    new = NewTask(
        title_of(flow, path),
        Requester(created_by=SERVICE),
        notify_policy=NotifyPolicy.SILENT,
        flow=flow,
        parent=await tasks.get(tx, flow.source_task_id) if flow.source_task_id else None,
        source_id=path,
        runtime=Runtime.ACP if isinstance(work, Prompt) else Runtime.CLI,
        agent_id=work.agent if isinstance(work, Prompt) else MAIN,
        launch=(work, _pool(flow, plan, has_concurrent_steps(plan, path))),
    )
    return await creation.create(tx, new)


def has_concurrent_steps(plan: Plan, path: str) -> bool:
    """Whether other steps of the flow may run at the same time as this one."""
    return any(_is_concurrent(step.block) for step in _steps_around(plan, path))


def _is_concurrent(block: Block | None) -> bool:
    return isinstance(block, Parallel) or (isinstance(block, Loop) and block.concurrency > 1)


def _steps_around(plan: Plan, path: str) -> list[Step]:
    return [plan.step_at(path[: found.start()]) for found in re.finditer(r"(?:\[\d+\])?/", path)]


def _pool(flow: Flow, plan: Plan, is_concurrent: bool) -> Pool:
    """Choose a step's pool. A step that runs alone waits in the pool until what was stopped before it is gone."""
    pool = plan.pool
    if pool is None or (pool.size > 1 and any(_is_concurrent(step.block) for step in plan.by_path.values())):
        pool = Pool(f"flow {flow.flow_id}")  # Or its branches would take the places of the job's other flows.
    return replace(pool, size=_UNLIMITED) if is_concurrent else pool


async def _with_variables(command: Command, plan: Plan, results: Results, path: str, steps: list[Step]) -> Command:
    """Add to a command the variables that carry its references.

    `steps` are those around the command, outermost first, and then its own.
    """
    carried: dict[str, str] = {}
    templates = list(plan.env_templates)
    for step in steps:
        for name, variable in step.variables.items():
            carried[name] = await _carried(results, path, name, variable)
        templates += step.block.env_templates if step.block else command.env_templates
        if isinstance(step.block, SubFlow):
            given = await arguments_of(step.block, results, path)
            templates += environment.argument_templates(given, step.block.typed) + step.block.file_templates
    if sum(len(value.encode()) for value in carried.values()) > environment.MAX_TOTAL:
        raise Invalid("Its references come to more than the limit of 1 MiB. Pass the longest as `stdin`.")
    if folder := steps[-1].cwd:
        written = (await results.text(folder, path)).rstrip("\r\n")
        if not written or "\0" in written:
            raise Invalid("Its `cwd` is empty, or has a NUL character.")
        command = replace(command, cwd=os.path.join(command.cwd or "/", written))  # noqa: PTH118
    return replace(command, env=plan.env | command.env | carried, env_templates=templates)


async def arguments_of(sub_flow: SubFlow, results: Results, path: str) -> dict[str, str]:
    return {name: await _carried(results, path, name, Variable(text)) for name, text in sub_flow.arguments.items()}


async def _carried(results: Results, path: str, name: str, variable: Variable) -> str:
    value, reference = await results.text(variable.text, path), sole_reference(variable.text)
    written = ", ".join(part.written for part in variable.text if isinstance(part, Reference))
    if variable.use is Use.NUMBER and not re.fullmatch(r"-?[0-9]+", value := value.strip()):
        raise Invalid(f"{written} is used in arithmetic, so its value must be a whole number.")
    if variable.use in (Use.WORD, Use.CODE) and reference and reference.fields == ("stdout",):
        value = value.rstrip("\r\n")
    if variable.use is Use.CODE and not re.fullmatch(r"[\w@%+=:,./-]*", value):
        raise Invalid(
            f"{written} is not one plain word, and another shell or program would run it. "
            "Pass it in `env` or as `stdin`."
        )
    if "\0" in value or not environment.fits(name, value):
        problem = "has a NUL character" if "\0" in value else f"is over the limit of {environment.VALUE_LIMIT}"
        raise Invalid(f"{written} {problem}, so only `stdin` can carry it.")
    return value
