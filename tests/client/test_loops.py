"""Each way to leave a loop over `track`, against the real service."""

from tests.support.home import finished
from tests.support.programs import start

LOOP = "for number in tb.track(range(100), TITLE):\n    if number == 3:\n        {}\n"
RAISES = LOOP.format("raise ValueError('bad row')")


def within(header, body):
    return header + "\n" + "".join(f"    {line}\n" for line in body.splitlines())


FUNCTION = within("def work():", RAISES)
DEBUGGED = """
seen = []
def debugger(frame, event, _):
    seen.append((event, frame.f_code.co_name))
    return debugger
def attempt():
    try:
        work()
    except ValueError:
        pass
sys.settrace(debugger)
attempt()
assert sys.gettrace() is debugger
assert {("return", "work"), ("exception", "attempt"), ("return", "attempt")} <= set(seen)
"""
FAILED, STOPPED = ("failed", "ValueError: bad row"), ("succeeded", "")
PROGRAMS = {
    "uncaught": (RAISES, FAILED),
    "in a function": (FUNCTION + "work()", FAILED),
    "enumerated": (RAISES.replace("number in tb", "_, number in enumerate(tb").replace("TITLE)", "TITLE))"), FAILED),
    "in a variable": ("rows = tb.track(range(100), TITLE)\nfor n in rows:\n    n < 3 or int('x')", ("failed", "'x'")),
    "in a thread": (FUNCTION + "threading.Thread(target=work).start()", FAILED),
    "in a coroutine": (within("async def work():", RAISES) + "asyncio.run(work())", FAILED),
    "caught": (within("try:", RAISES) + "except ValueError:\n    pass\nassert not sys.gettrace()", FAILED),
    "caught by a caller": (FUNCTION + "try:\n    work()\nexcept ValueError:\n    pass", FAILED),
    "caught under a debugger": (FUNCTION + DEBUGGED, FAILED),
    "suppressed": ("import contextlib\n" + within("with contextlib.suppress(ValueError):", RAISES), FAILED),
    "ctrl-c": (LOOP.format("raise KeyboardInterrupt"), ("cancelled", "KeyboardInterrupt")),
    "exit 0": (LOOP.format("sys.exit(0)"), STOPPED),
    "exit 3": (LOOP.format("sys.exit(3)"), ("failed", "")),
    "break": (LOOP.format("break"), STOPPED),
    "break, and a later error": (LOOP.format("break") + "1 / 0", STOPPED),
    "return": (within("def work():", LOOP.format("return 1")) + "work()", STOPPED),
    "any": ("any(number == 3 for number in tb.track(range(100), TITLE))", STOPPED),
    "zip": ("list(zip(range(4), tb.track(range(100), TITLE)))", STOPPED),
}


async def test_a_loop_that_is_left_early_says_why_and_where(served):
    for title, (source, (status, error)) in PROGRAMS.items():
        result = await finished(await start(served, f"TITLE = {title!r}\n{source}"))
        assert "AssertionError" not in result.err
        task = await served.task_where(task=title, terminalSummary="The loop stopped at 3 of 100.")
        assert (title, task["status"]) == (title, status)
        assert error in task.get("error", ""), task
    uncaught = await served.task_where(task="uncaught")
    assert "ValueError: bad row" in (await served.api.get(f"/v1/tasks/{uncaught['taskId']}/files/log")).text


async def test_a_block_in_a_generator_that_is_left_is_not_cancelled(served):
    source = """
        def rows():
            with tb.task("Read"):
                yield from range(3)

        for row in rows():
            break
    """
    await finished(await start(served, source))
    assert "stopped early" in (await served.task_where(task="Read", status="succeeded"))["terminalSummary"]
