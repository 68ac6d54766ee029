"""Commands print their text whole where the locale is not UTF-8."""

import sys

LATIN_1 = {"PYTHONIOENCODING": "latin-1"}


async def test_marks_and_titles_are_printed_in_any_locale(home):
    doctor = await home.cli("doctor", env=LATIN_1)
    assert "✓ The ledger takes writes" in doctor.out
    assert doctor.err == ""
    await home.serve()
    await home.cli("run", "--label", "Отчёт", "--", "true")
    assert "Отчёт" in (await home.cli("tasks", "list", env=LATIN_1)).out
    remote = {"TASKBELL_URL": home.url, "TASKBELL_TOKEN": home.token}
    listed = await home.cli("-m", "taskbell_client", "tasks", "list", program=sys.executable, env=LATIN_1 | remote)
    assert "Отчёт" in listed.out
