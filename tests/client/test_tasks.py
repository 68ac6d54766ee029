"""Tasks of a Python program, against the real service."""

import sqlite3
from contextlib import closing

from tests.fakes.waiting import until
from tests.support.home import finished
from tests.support.programs import elsewhere, said, start


async def test_a_block_reports_its_progress_files_and_result_with_no_configuration(machine, fakes):
    machine.configure(fakes["telegram"])
    await machine.serve()
    source = """
        with tb.task("Train model") as t:
            t.progress("epoch 3", percent=30)
            print(t.run_id)
            input()
            with open("loss.csv", "w") as file:
                file.write("0.25")
            t.attach("loss.csv")
            os.remove("loss.csv")
            t.attach("missing.png")
            t.summary = "accuracy 0.93"
    """
    # A proxy must not be shown the operator token. Nothing listens at this one.
    await fakes["slack"].go_down()
    program = await start(machine, source, {"http_proxy": fakes["slack"].url})
    await machine.task_where(runId=await said(program), status="running", progressSummary="epoch 3", percent=30)
    result = await finished(program, b"\n")
    assert (result.code, result.err) == (0, "taskbell: missing.png was not attached: No such file or directory.\n")
    assert "Train model" in (await fakes["telegram"].wait_for_post("telegram:111", "accuracy 0.93")).text
    await until(lambda: ("loss.csv", b"0.25") in [post.file for post in fakes["telegram"].posts])
    assert list((machine.state / "spool").iterdir()) == []


async def test_each_way_to_make_a_task_and_each_way_to_end(served):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        from contextlib import suppress

        @tb.task("decorated")
        def double(number):
            tb.current().summary = str(number)
            return 2 * number

        async def numbers():
            yield 1

        @tb.task("awaited")
        async def total():
            return sum([number async for number in tb.current().atrack(numbers())])

        assert list(ThreadPoolExecutor(3).map(double, [1, 2, 3])) == [2, 4, 6]
        assert asyncio.run(total()) == 1
        assert list(tb.track("abc", "looped")) == ["a", "b", "c"]
        for letter in tb.track("abc", "left"):
            if letter == "b":
                break
        for _ in zip("xyz", tb.track("abc", "zipped"), strict=True):
            pass
        with suppress(ZeroDivisionError):
            for letter in tb.track("abc", "last item raised"):
                1 / (letter != "c")
        for title, error in (("exit 0", SystemExit(0)), ("exit 3", SystemExit(3)), ("ctrl-c", KeyboardInterrupt())):
            with suppress(type(error)), tb.task(title):
                raise error
        with tb.task("misaddressed", to="telegram:222"):
            pass
        unfinished = tb.track("abc", "unfinished")
        next(unfinished)
        with tb.task("raised"):
            raise ValueError("loss is NaN")
    """
    token = (await served.cli("tokens", "add", "ci", "--json")).json["token"]
    result = await finished(await start(served, source, elsewhere(served, served.url, token)))
    assert (result.code, result.err.splitlines()[-1]) == (1, "ValueError: loss is NaN")
    await served.task_where(task="last item raised", status="failed")
    await served.task_where(task="unfinished", status="failed")
    tasks = await served.tasks()
    assert sorted((task["task"], task["status"], task.get("terminalSummary")) for task in tasks) == [
        ("awaited", "succeeded", None),
        ("ctrl-c", "cancelled", None),
        *(("decorated", "succeeded", number) for number in "123"),
        ("exit 0", "succeeded", None),
        ("exit 3", "failed", None),
        ("last item raised", "failed", "The loop stopped at 2 of 3."),
        ("left", "succeeded", "The loop stopped at 1 of 3."),
        ("looped", "succeeded", "3 of 3"),
        ("misaddressed", "succeeded", None),
        ("raised", "failed", None),
        ("unfinished", "failed", "The loop stopped at 0 of 3."),
        ("zipped", "succeeded", "3 of 3"),
    ]
    raised = await served.task_where(task="raised")
    assert raised["error"].startswith("ValueError: loss is NaN\nat program0.py:")
    assert "Traceback" in (await served.api.get(f"/v1/tasks/{raised['taskId']}/files/log")).text
    assert "requesterOrigin" not in await served.task_where(task="misaddressed")


async def test_the_programs_own_secrets_are_masked_before_its_text_is_cut(served):
    source = """
        key = os.environ["MY_API_KEY"]
        with tb.task(f"Call {key}") as t:
            t.progress(f"trying {key}")
            input()
            t.summary = "x" * 7992 + key
            raise OSError(f"401 for {key}")
    """
    program = await start(served, source, {"MY_API_KEY": "hunter2hunter2zz"})
    await served.task_where(task="Call [secret]", progressSummary="trying [secret]")
    await finished(program, b"\n")
    task = await served.task_where(status="failed")
    log = (await served.api.get(f"/v1/tasks/{task['taskId']}/files/log")).text
    assert ("401 for [secret]" in log, "hunter2" in f"{task} {log}") == (True, False)


async def test_no_attachment_takes_the_name_of_another_or_of_the_log(served):
    source = """
        from pathlib import Path
        with tb.task("files", patience=60) as t:
            for path, text in (("a/m.txt", "old"), ("b/m.txt", "b"), ("a/m.txt", "a"), ("c/log", "mine")):
                Path(path).parent.mkdir(exist_ok=True)
                Path(path).write_text(text)
                t.attach(path)
            t.attach("c/log", "x/y.txt")
            t.attach("c/log", "..")
            raise KeyError(1)
    """
    await finished(await start(served, source))
    route = f"/v1/tasks/{(await served.task_where(status='failed'))['taskId']}"
    names = [file["name"] for file in (await served.api.get(route)).json()["files"]]
    stored = {name: (await served.api.get(f"{route}/files/{name}")).text for name in names}
    assert "Traceback" in stored.pop("log")
    assert stored == {"m.txt": "a", "m-2.txt": "b", "log-2": "mine", "y.txt": "mine", "file": "mine"}


async def test_a_cancel_or_timeout_is_raised_in_the_caller(served):
    source = """
        def loop(title, **options):
            try:
                with tb.task(title, **options) as t:
                    for _ in t.track(iter(int, 1)):
                        time.sleep(0.01)
            except tb.Cancelled as stop:
                return stop.status

        async def sleep():
            try:
                async with tb.task("asleep"):
                    await asyncio.Event().wait()
            except tb.Cancelled as stop:
                return stop.status, asyncio.current_task().cancelling()

        async def main():
            loops = asyncio.to_thread(loop, "busy"), asyncio.to_thread(loop, "slow", timeout=0.1)
            print(*await asyncio.gather(*loops, sleep()))

        asyncio.run(main())
    """
    program = await start(served, source)
    for title in ("busy", "asleep"):
        await served.post(f"/v1/tasks/{(await served.task_where(task=title, status='running'))['taskId']}/cancel")
    result = await finished(program)
    assert (result.out, result.err) == ("cancelled timed_out ('cancelled', 0)\n", "")


async def test_a_quiet_task_keeps_its_lease_and_a_forked_child_leaves_it_alone(served):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Of fork beside threads, from Python 3.12.
        with tb.task("quiet") as t:
            if os.fork() == 0:
                t.progress("from the child")
                raise ValueError("the child fails")
            os.wait()
            if os.fork() == 0:
                threading.Event().wait()
            print("forked")
            input()
    """
    program = await start(served, source)
    assert await said(program) == "forked"
    await served.task_where(task="quiet", status="running")

    def lease():
        with closing(sqlite3.connect(served.database)) as database:
            return database.execute("SELECT lease_expires_at FROM task_runs").fetchone()[0]

    first = lease()
    await until(lambda: lease() > first + 1000)
    assert "progressSummary" not in await served.task_where(task="quiet", status="running")
    program.kill()  # The second child lives on, and must not hold the task's place in the spool.
    await served.task_where(task="quiet", status="lost")
