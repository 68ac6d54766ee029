import os
import shutil
import subprocess

import pytest

from bot.runtimes.step_files.reading import read_plan
from bot.runtimes.step_files.shell import Unfillable, fill_in
from bot.settings import arguments
from ledger.errors import Invalid
from ledger.flows import environment
from ledger.flows.references import Use
from ledger.tasks.launches import Retry
from tests.support.ledgers import PEOPLE

HOSTILE = """a  b'; touch ran; ' "$(touch ran)" `touch ran` \\ * $HOME ${v}\nEOF\ntouch ran #"""


def no_reference(written, use):
    return None


@pytest.fixture
def read(tmp_path):
    def read(text, **given):
        (tmp_path / "flow.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_plan(tmp_path / "flow.yaml", given, PEOPLE, tmp_path)

    return read


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("printf %s ${v}", "{}"),
        ("printf %s 'x ${v} y'", "x {} y"),
        ('printf %s "x ${v} y"', "x {} y"),
        ("""printf %s "it's ${v}"'"'${v}""", "it's {}\"{}"),
        ("""printf %s "$(printf %s '${v}' ${v})"${v}""", "{}{}{}"),
        ("""printf %s "`printf %s ${v}`\"""", "{}"),
        ("""printf %s "$(case a in b) ;; (c) ;; a) printf %s ${v} '${v}';; esac)"${v}""", "{}{}{}"),
        ("""printf %s "$(if :; then case a in\na) case b in b) printf %s ${v}; esac esac; fi)${v}\"""", "{}{}"),
        ("""printf %s "$(printf %s case in ${v})"${v}""", "casein{}{}"),
        ("# it's a comment\nprintf %s \\'${v}", "'{}"),
        ("cat <<EOF\nit's \"${v}\"\nEOF\nprintf %s '${v}'", 'it\'s "{}"\n{}'),
        ("cat <<-'EOF'\n\tit's\n\tEOF\nprintf %s ${v}", "it's\n{}"),
        ("printf %s $(( (${n} + 1) << 1 )) ${v} ${other:-${v}} '${other}' \\${v}", "10{}{}${other}${v}"),
    ],
)
def test_a_value_reaches_the_command_as_data_in_any_quotes(tmp_path, shell, script, printed):
    values = {"v": HOSTILE, "n": "4"}
    command = [shutil.which(shell), "-c", fill_in(script, values, no_reference)]
    ran = subprocess.run(command, env=arguments.environment(values), cwd=tmp_path, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr, list(tmp_path.iterdir())) == (printed.replace("{}", HOSTILE), "", [])


EVALUATED = {
    Use.CODE: [
        "sh -c 'echo @'",
        'sudo -u app /bin/bash -o pipefail -ec "echo \\"@\\""',
        "cd x && bash \\\n  -lc @",
        'find . | xargs sh -c "echo $(echo @)"',
        'case a in a) eval "x=@";; esac',
        "trap 'rm @' EXIT",
        "if A=1 timeout 5 ssh -p 22 host 2>&1 deploy @; then :; fi",
        """x=$(python3 -u -c "print('@')")""",
        "node -e 'f(`@`)'",
        "bash -s <<EOF\necho @\nEOF",
        "python3 - <<EOF\nprint('@')\nEOF",
        "cat <<EOF | sh\necho @\nEOF",
        'echo "rm @" | sudo bash',
        "sh <<< @",
    ],
    Use.NUMBER: [
        "[[ a && @ -gt 1 ]]",
        '[[ 1 -eq "@" ]]',
        "echo $[ 1 + @ ]",
        'echo "${s:@}"',
        "echo ${a[@]}x",
        "a[@]=1",
        "let n=@",
        "declare -i n=@",
    ],
    None: [
        """sh -c 'echo "$1"' sh @""",
        "sh -c true; echo @",
        "ssh host true\necho @ ssh",
        "echo @ | ssh host cat",
        "python3 tool.py -c @",
        "bash -e tool.sh @",
        "echo @ | shasum",
        "[[ a -gt 1 ]] && ls -lt @",
        "[ @ -gt 1 ]",
        "echo ${s:-@}",
        "python3 tool.py <<EOF\n@\nEOF",
    ],
}


@pytest.mark.parametrize(("use", "script"), [(use, each) for use, scripts in EVALUATED.items() for each in scripts])
def test_a_value_is_checked_where_its_text_is_evaluated_again(use, script):
    uses = []
    fill_in(script.replace("@", "$a.json.v"), {}, lambda _, found: uses.append(found) or "V")
    assert uses == [use] if use else uses in ([Use.WORD], [Use.QUOTED])
    if use:
        fill_in(script.replace("@", "${v}"), {"v": "12"}, no_reference)
        with pytest.raises(Unfillable):
            fill_in(script.replace("@", "${v}"), {"v": HOSTILE}, no_reference)


def test_a_here_string_is_no_here_document():
    """Where /bin/sh is bash."""
    values = {"v": "a  b"}
    command = ["bash", "-c", fill_in('cat <<< "${v}"\necho ${v}', values, no_reference)]
    assert subprocess.check_output(command, env=arguments.environment(values) | {"PATH": os.defpath}) == b"a  b\n" * 2


@pytest.mark.parametrize("script", ["echo $((${v} + 1))", "echo ${v:-x}", "echo ${#v}", "cat <<'EOF'\n${v}\nEOF"])
def test_where_a_value_cannot_be_data_it_is_refused(script):
    with pytest.raises(Unfillable):
        fill_in(script, {"v": "a[$(touch ran)]"}, no_reference)


def test_values_stay_what_was_typed(read):
    plan = read(
        "name: 1.10\nargs: {a: yes, b: {default: no}, c: 1.10, d: 010, e: ''}\n"
        "env: {X: on}\nsteps: [{id: no, run: true}]"
    )
    assert [plan.env[f"TASKBELL_ARG_{name}"] for name in "ABCDE"] == ["yes", "no", "1.10", "010", ""]
    assert (plan.name, dict(plan.env_templates)["X"], plan.steps[0].id, plan.steps[0].launch.command[-1]) == (
        "1.10",
        "on",
        "no",
        "true",
    )


def test_a_lobster_file(read, tmp_path):
    text = """\
args:
  tag: {default: weekly, description: Which mail}
cwd: work
steps:
  - &first
    id: collect
    command: inbox list
    env: {TAG: "${tag}", SAME: $LOBSTER_ARG_TAG, OURS: "${HOME}"}
    retry: {max: 3, backoff: exponential, delay_ms: 10}
    timeout_ms: 5000
  - {<<: *first, id: again}
  - id: confirm
    approval: Send the ${tag} mail?
    stdin: $collect.json
  - {id: send, run: inbox send, stdin: $again.stdout, when: $confirm.approved}
"""
    plan = read(text, tag="daily")
    collect, again, confirm, send = plan.steps
    assert collect.launch.env_templates == again.launch.env_templates
    variables = environment.expanded(collect.launch.env_templates, plan.env | {"HOME": "/home/me"})
    assert [variables[name] for name in ("TAG", "SAME", "OURS")] == ["daily", "daily", "/home/me"]
    assert (collect.launch.retry, collect.launch.timeout) == (Retry(3, 10, exponential=True), 5000)
    assert [collect.launch.pipes, again.launch.pipes, send.launch.pipes] == ["json", "text", None]
    assert (confirm.gate.prompt, send.skipped, send.launch.cwd) == (
        ("Send the daily mail?",),
        False,
        str(tmp_path / "work"),
    )
    assert type(plan).from_json(plan.to_json()) == plan
    assert read(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(), tag="daily") == plan


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{id: b, comand: x}", "has no key 'comand'. Did you mean command?"),
        ("{id: b, pipeline: x}", "this has x. For x, write `run:`"),
        ("{id: a, run: x}", "already a step a"),
        ("{run: x}", "needs an `id`"),
        ("{id: b, run: x, stdin: $a}", "$STEP.stdout or $STEP.json"),
        ("{id: b, run: x, stdin: $aa.json.items}", "no step aa before this one. Did you mean a?"),
        ("{id: b, run: cat $b.json}", "no step b before this one"),
        ("{id: b, approval: {approvers: }}", "`approvers` is empty"),
        ("{id: b, approval: {approvers: []}}", "`approvers` is empty"),
        ("{id: b, approval: {self_approve: }}", "`self_approve` is empty"),
        ("{id: b, run: echo ${tag}}", "in quotes"),
        ("{id: b}", "must have a `command`"),
        ("{id: b, run: x, command: y}", "mean the same"),
        ("{id: b, run: x, run: y}", "given twice"),
        ("{id: b, run: [x]}", "must be text"),
        ("{id: b, run: x, stdin: $c.json}", "no step c before this one"),
        ("{id: b, run: x, stdin: $a.stderr}", "Use $a.error or $a.errorMessage"),
        ("{id: b, run: cat $a.stdout.txt}", "stdout has no parts"),
        ("{id: b, run: x, when: $a.approved}", "has no `approval`"),
        ("{id: b, run: x, when: maybe}", "A condition is"),
        ("{id: b, run: x, approval: }", "`approval` is empty"),
        ("{id: b, run: x, approval: required}", "last step is an approval"),
        ("{id: b, approval: {approvers: [anna]}}", "no person 'anna'"),
        ("{id: b, wait: 5 parsecs}", "not a duration"),
        ("{id: b, wait: 1s, retry: 2}", "`retry` does not go with `wait`. It needs a `command`"),
        ("{id: b, run: x, timeout_ms: 5s}", "whole number"),
        ("{id: b, run: !!python/object x}", "tag"),
        ("{id: b, run: *nope}", "no anchor"),
        ("id: b: c", "not valid YAML"),
        ("id:\u00a0b: c: d", "non-breaking space"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, step, message):
    with pytest.raises(Invalid, match=r"flow\.yaml, line 3: ") as error:
        read(f"steps:\n  - {{id: a, run: x}}\n  - {step}\n")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold one flow"),
        ("#" * (1024**2 + 1), "limit of 1 MiB"),
        ("[" * 100_000, "nest"),
        ("[" * 65 + "]" * 65, "64 levels"),
        (
            "a0: &a0 xxxxxxxx\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
            "aliases expanded",
        ),
        ("steps: [&s {id: a, run: x}" + ", *s" * 500 + "]", "this has 501"),
        ("args: {tag: }\nsteps: [{id: a, run: x}]", "needs tag="),
        ("steps: []".encode("utf-16"), "UTF-8"),
    ],
    ids=range(8),
)
def test_a_file_past_a_limit_is_refused(read, text, message):
    with pytest.raises(Invalid, match=message):
        read(text)


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("env=prod  note=it's  $(fine); really\nref=", {"env": "prod", "note": "it's  $(fine); really", "ref": ""}),
        ('note="a b=c" x=“curly one” y=a=b', {"note": "a b=c", "x": "curly one", "y": "a=b"}),
    ],
)
def test_parameters_as_typed_in_chat(typed, values):
    assert arguments.from_chat(typed) == values
