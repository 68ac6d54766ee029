import json
import os
import subprocess

import pytest

from bot.runtimes.step_files.reading import read_plan
from bot.settings import arguments
from ledger.errors import Invalid
from ledger.flows import environment
from tests.support.ledgers import PEOPLE

SERVICE = {"PATH": "/bin", "X": "outer", "EMPTY": ""}


@pytest.fixture
def read(tmp_path):
    def read(text, **given):
        (tmp_path / "flow.yaml").write_text(text)
        return read_plan(tmp_path / "flow.yaml", given, PEOPLE, tmp_path, ["main"])

    return read


@pytest.fixture
def between(read):
    """Reads a step that has an approval before it, and a command after it."""
    steps = "args: {tag: v1}\nsteps:\n  - {id: gate, run: x, approval: yes}\n  - %s\n  - {id: z, run: x}"
    return lambda step: read(steps % step).steps[1]


def variables_of(plan):
    return environment.expanded([*plan.env_templates, *plan.steps[0].launch.env_templates], SERVICE | plan.env)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${X}", "outer"),
        ("$X", "outer"),
        ("/opt/bin:${PATH}", "/opt/bin:/file:/bin"),
        ("/opt/bin:$PATH", "/opt/bin:/file:/bin"),
        ("${FIRST}/${TASKBELL_ARG_TAG}", "1/${PATH}$X"),
        ("${tag}", "${PATH}$X"),
        ("${UNSET:-usual} ${EMPTY:-usual} <${EMPTY}$EMPTY>", "usual usual <>"),
        ("pa$$word pa$word $2b$12$abc 5$ ${{ x }} ${a.b}", "pa$$word pa$word $2b$12$abc 5$ ${{ x }} ${a.b}"),
        ("$${X}", "${X}"),
    ],
)
def test_an_env_value_can_use_variables(read, written, value):
    step = {"id": "a", "run": "x", "env": {"FIRST": "1", "X": written}}
    file = {"args": {"tag": "${PATH}$X"}, "env": {"PATH": "/file:${PATH}"}, "steps": [step]}
    assert variables_of(read(json.dumps(file)))["X"] == value


@pytest.mark.parametrize("written", ["a${UNSET}", "$UNSET"])
def test_a_variable_that_is_not_set_is_named(read, written):
    with pytest.raises(Invalid, match="Y uses the variable UNSET, which is not set"):
        variables_of(read(f"steps: [{{id: a, run: x, env: {{Y: '{written}'}}}}]"))


def test_values_that_double_stop_at_the_limit(read):
    doubling = {"V0": "x"} | {f"V{n + 1}": f"${{V{n}}}" * 2 for n in range(60)}
    with pytest.raises(Invalid, match="V17 is too long"):
        variables_of(read(json.dumps({"env": doubling, "steps": [{"id": "a", "run": "x"}]})))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{id: b, run: echo $gate.exitCode}", "a step has no exitCode"),
        ("{id: b, run: echo $gate.version}", "write $gate.json.version"),
        ("{id: b, run: echo $gate.response}", "has no `input`"),
        ("{id: b, run: echo $z.skipped}", "no step z before this one"),
        ("{id: b, run: echo $gaet.approved}", "names no step. Did you mean gate?"),
        ("{id: b, run: echo $gaet.json.version}", "names no step"),
        ("{id: b, run: \"cat <<'E'\\n$gate.json\\nE\"}", "inside a quoted here-document"),
        ("{id: b, wait: $gate.stdout}", "must be known at the start"),
        ("{id: b, approval: {prompt: 'Ship ${tags}?'}}", "no argument tags. Did you mean tag?"),
        ("{id: b, run: x, cwd: '${HOME}/x'}", "no argument HOME"),
        ("{id: b, run: x, env: {A: '${X%.txt}'}}", "can use ${NAME} and"),
        ("{id: b, run: x, env: {A: '${my-tag}'}}", "no argument my-tag"),
        ("{id: b, run: x, env: {A: $tag}}", "as ${tag}"),
        ("{id: b, run: x, approval: off}", "`approval: off` is ambiguous"),
        ("{id: b, run: x, approval: No}", "ambiguous"),
        ("{id: b, run: x, approval: 'false'}", "ambiguous"),
        ("{id: b, agent: Do it, approval: off}", "ambiguous"),
    ],
)
def test_what_would_silently_mean_something_else_is_refused(between, step, message):
    with pytest.raises(Invalid, match="line 4: ") as error:
        between(step)
    assert message in str(error.value)


def test_a_scripts_own_variables_and_a_plain_false_are_left_alone(between):
    script = "log=a; x > $log.stdout 2> $LOG.stdout; cat $HOME.json $name.json ${gate}.txt $1.stdout"
    script += " $out.error $f.json.gz; jq '. as $r | $r.response.code'"
    step = between(json.dumps({"id": "b", "run": script, "approval": False}))
    assert (step.launch.command[-1], step.gate) == (script, None)


def test_a_mistake_does_not_repeat_a_secret(read):
    with pytest.raises(Invalid, match=r"'\[secret\]' is neither a duration"):
        read("args: {db_password: }\nsteps: [{id: a, wait: '${db_password}'}]", db_password="correct horse")


def test_a_pipe_or_a_device_is_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "zeros").symlink_to("/dev/zero")
    for name in ("pipe", "zeros"):
        with pytest.raises(Invalid, match="must be a regular file"):
            read_plan(tmp_path / name, {}, PEOPLE, tmp_path)


@pytest.mark.parametrize(
    ("file", "step", "message"),
    [
        ({"args": {f"a{n}": "" for n in range(201)}}, {}, "at most 200 `args`"),
        ({"env": {f"A{n}": "" for n in range(501)}}, {}, "at most 500 variables"),
        ({"env": {"A": "x" * 100_001}}, {}, "100,000 characters"),
        ({"env": {"A_TOKEN": "a" * 65536, "B_TOKEN": "b" * 65537}}, {}, "128 KiB"),
        ({"env": {"API_TOKEN": "a line\n" * 1001}}, {}, "1,000 lines"),
        ({"args": {"a": "x" * 16384}}, {"stdin": "${a}" * 65}, "filled in come to more than"),
        ({"args": {"a": "x"}}, {"run": "$(" * 201}, "200 levels"),
        ({"args": {"a": "x"}}, {"run": "$(cat <<E\n" * 5000}, "200 levels"),
        ({}, {"run": None, "wait": "1s" * 51}, "too long to be a duration"),
        ({}, {"run": None, "agent": "Say", "schema": {"enum": list(range(1999))}}, "2,000 values"),
        ({}, {"cwd": "x" * 4097}, "4,096 characters"),
        ({}, {"run": None, "agent": "Say", "schema": {"title": "x" * 65536}}, "64 KiB"),
        ({}, {"run": None, "agent": "Say", "schema": {"pattern": "(" * 5000}}, "nested too deeply"),
    ],
    ids=range(13),
)
def test_one_step_past_a_limit_is_refused(read, file, step, message):
    with pytest.raises(Invalid, match=message):
        read(json.dumps(file | {"steps": [{"id": "a", "run": "x"} | step]}))


@pytest.mark.parametrize(
    ("typed", "message"), [("a=" + "x" * 32767, "16 KiB"), ('a="x ' * 201, "At most 200")], ids=range(2)
)
def test_too_much_typed_in_chat_is_refused(typed, message):
    with pytest.raises(Invalid, match=message):
        arguments.from_chat(typed)


def test_a_variable_is_limited_in_bytes_as_the_kernel_limits_it(read):
    def with_value(value):
        return read(f"{{env: {{A: {value}}}, steps: [{{id: a, run: x}}]}}")

    longest = "é" * 65_534 + "x"
    subprocess.run(["/bin/sh", "-c", ":"], env=variables_of(with_value(longest)), check=True)
    with pytest.raises(Invalid, match="128 KiB"):
        with_value(longest + "x")
    with pytest.raises(Invalid, match="128 KiB"):
        environment.expanded([["A", "${HALF}${HALF}"]], {"HALF": "é" * 35_000})
    with pytest.raises(Invalid, match="1 MiB in all"):
        environment.expanded([[f"A{n}", "é" * 60_000] for n in range(9)], {})
