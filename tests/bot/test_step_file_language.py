import json

import pytest

from bot.runtimes.step_files.outline import outline
from bot.runtimes.step_files.reading import read_plan
from ledger.errors import Invalid
from ledger.flows.plan import Plan
from tests.support.ledgers import PEOPLE

GATE = "{id: g, approval: yes}"
WIDE = "{id: i, for_each: [1], concurrency: 100, steps: [{id: j, run: x}]}"


@pytest.fixture
def read(tmp_path):
    def read(text, sub="steps: [{id: in, run: x}]", **given):
        (tmp_path / "flow.yaml").write_text(text)
        (tmp_path / "sub.yaml").write_text(sub)
        return read_plan(tmp_path / "flow.yaml", given, PEOPLE, tmp_path, ["main"])

    return read


def test_arguments_have_their_types_only_in_the_json(read):
    plan = read(
        """
version: 1.0
author: Ana
args:
  n: {default: 1.10, type: number, required: false, description: How many}
  flag: {default: false}
  items: {default: [{id: 1}, '2']}
  size: {type: integer}
  note: {required: false}
  word: {default: '3'}
steps: [{id: a, name: First, description: It runs, run: x}]""",
        flag="true",
        size="7",
    )
    assert [plan.env[f"LOBSTER_ARG_{name}"] for name in ("N", "ITEMS", "NOTE")] == ["1.10", '[{"id":1},"2"]', ""]
    assert plan.env["LOBSTER_ARGS_JSON"] == '{"n":1.1,"flag":true,"items":[{"id":1},"2"],"size":7,"note":"","word":"3"}'


def test_json_is_read_as_programs_write_it(read):
    written = {"args": {"n": {"default": 1.5e-07}}, "steps": [{"id": "a", "run": "echo 🚀 \\ud83d\\ude80"}]}
    plan = read(json.dumps(written, indent="\t"))
    assert plan.steps[0].launch.command[-1] == written["steps"][0]["run"]
    assert plan.env["LOBSTER_ARGS_JSON"] == '{"n":1.5e-07}'


def test_a_scripts_own_variable_may_have_a_steps_name(read):
    script = "for a in x; do tar xf $a.tar; done; node -e 'const a = f(); g(`${a.stdout}`)'"
    assert read(json.dumps({"steps": [{"id": "a", "run": "x"}, {"id": "b", "run": script}]})).steps[1].variables == {}


def test_arguments_are_filled_in_in_a_list_of_items(read):
    plan = read("args: {a: }\nsteps: [{id: e, for_each: ['${a}', {n: 1}], steps: [{id: s, run: x}]}]", a='7"')
    assert json.loads(*plan.steps[0].block.items) == ['7"', {"n": 1}]


def test_one_error_hides_no_other_in_the_same_value(read):
    text = """steps:
  - {id: a, run: x, run: y, retry: {max: many, jitter: 4}}
  - id: b
    when: !$a.skipped
    run: echo $a.json.all[0] ${a.stdout} $a.exitCode $c.stdout
  - {id: c, for_each: [$a.stdout], do: [], steps: [{id: s, run: x}]}"""
    with pytest.raises(Invalid) as error:
        read(text)
    expected = ["twice", "`max`", "`jitter`", "in quotes", "Write $a.json.all.0.", "Write $a.stdout.", "no exitCode"]
    expected += ["no step c before", "Use `steps`", "cannot use a step's result"]
    assert [part in line for part, line in zip(expected, str(error.value).splitlines(), strict=True)] == [True] * 10


def test_every_error_is_listed_at_once_with_its_file_and_line(read):
    text = """args: {tag: }
steps:
  - {id: a, run: x, aproval: yes, timeoutMs: 5}
  - {id: b, run: x, on_fail: continue, when: $a.json.n = 1}
  - {id: c, workflow: sub.yaml}
  - {id: d, run: echo $b.json.x, retry: {max: many}}
  - {id: e, wait: '${tag}'}"""
    with pytest.raises(Invalid) as error:
        read(text, sub="steps: [{id: in, run: x, on_error: ignore}]")
    assert [line.rpartition("/")[2] for line in str(error.value).splitlines()] == [
        "flow.yaml needs tag=…",
        "flow.yaml, line 3: A step has no key 'aproval'. Did you mean approval?",
        "flow.yaml, line 3: A step has no key 'timeoutMs'. Use `timeout_ms`.",
        "flow.yaml, line 4: A step has no key 'on_fail'. Use `on_error`, or `always: true` on a step that cleans up.",
        "flow.yaml, line 4: The condition cannot have '=' there. Write ==.",
        "flow.yaml, line 6: `max` must be a whole number from 1 to 100.",
        "sub.yaml, line 1: `on_error` is stop, continue or skip_rest.",
    ]


@pytest.mark.parametrize(
    ("step", "sub", "message"),
    [
        ("run: x, approval: yes, on_error: continue", "", "would skip this step's approval"),
        ("workflow: sub.yaml, on_error: continue", GATE, "would skip this step's approval"),
        ("workflow: sub.yaml", "{id: i, run: x, on_error: skip_rest}, " + GATE, "without the approval of g"),
        (f"parallel: {{wait: any, branches: [{GATE}]}}", "", "without the approval of g"),
        ("parallel: {branches: [{id: i, run: x}, {id: j, run: cat, stdin: $i.json}]}", "", "no step i before"),
        ("parallel: {branches: [{id: a, run: x}]}", "", "already a step a"),
        ("approval: {initiated_by: ana}", "", "the ledger knows who started"),
        ("approval: {initiatedBy: ana}", "", "the ledger knows who started"),
        ("approval: {approvers: [me], required_approver: ana}", "", "mean the same"),
        ("workflow: flow.yaml", "", "would run itself"),
        ("workflow: gone.yaml", "", "gone.yaml cannot be read"),
        ("workflow: $a.stdout", "", "must be known at the start"),
        ("workflow: sub.yaml, workflow_args: {n: 1}", "{id: i, run: x}", "has no parameter n"),
        ("workflow: sub.yaml", "{id: i, run: x, stdin: $a.json}", "no step a before"),
        ("for_each: a b, steps: [{id: i, run: x}]", "", "takes a list"),
        ("for_each: $a.json", "", "at least one step"),
        ("for_each: $a.json, concurrency: 101, steps: [{id: i, run: x}]", "", "from 1 to 100"),
        ("for_each: $a.json, steps: [{id: i, run: echo $item.name}]", "", "write $item.json.name"),
        (f"for_each: [1], concurrency: 6, steps: [{WIDE}]", "", "600 steps could be active"),
        ("pipeline: exec ls | where a=1", "", "this has exec, where. For exec, write `run:`"),
        ("pipeline: llm.invoke --promt Hi", "", "Did you mean prompt?"),
        ("input: {prompt: Hi, responseSchema: {properties: {x: {type: object}}}}", "", "cannot be asked for x"),
        ("input: {prompt: Hi, responseSchema: {items: {type: array}}}", "", "cannot be asked for value"),
        ("input: {prompt: Hi, responseSchema: {type: string, pattern: (}}", "", "is not a 'regex'"),
        ("input: {prompt: Hi, responseSchema: {$ref: other.json}}", "", "must point inside it"),
        ("input: {prompt: Hi, responseSchema: {$ref: '#'}}", "", "leads to itself"),
        ("input: {prompt: Hi, responseSchema: {type: integer}, defaults: a}", "", "must be a whole number"),
        ("run: x, when: ($a.error", "", "lacks a )"),
        ("run: x, when: $a.error &&", "", "ends where a value should follow"),
        ("run: x, when: $a.error and true", "", "Write &&"),
        ("run: x, when: 1 < $a.json < 3", "", "cannot have '<' there"),
        ("run: x, when: $a.json === 1", "", "compares with =="),
        (f"run: x, when: {'(' * 40}true{')' * 40}", "", "at most 32 levels"),
    ],
)
def test_what_could_not_work_or_would_pass_an_approval_is_refused(read, step, sub, message):
    with pytest.raises(Invalid) as error:
        read(f"steps: [{{id: a, run: x}}, {{id: b, {step}}}, {{id: z, run: x}}]", f"steps: [{sub}]")
    assert (message in str(error.value), str(error.value).count("\n")) == (True, 0), error.value


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("${env} == prod && ${n} > 2", True),
        ("${n} == 3 && ${dry} == false && !${dry}", True),
        ("'${env}-eu' != 'prod-eu' || ${dry}", False),
        ("'3' == 3", False),
    ],
)
def test_a_condition_on_arguments_is_settled_at_the_start(read, condition, holds):
    file = {"args": {"env": "prod", "n": "3", "dry": "no"}, "steps": [{"id": "a", "run": "x", "when": condition}]}
    assert read(json.dumps(file)).steps[0].skipped is not holds


def test_nesting_has_a_limit(read):
    def nested(depth):
        return {"id": f"s{depth}"} | ({"for_each": [1], "steps": [nested(depth - 1)]} if depth else {"run": "x"})

    read(json.dumps({"steps": [nested(8)]}))
    with pytest.raises(Invalid, match="at most 8 deep"):
        read(json.dumps({"steps": [nested(9)]}))


def test_the_plan_as_a_tree_and_as_it_is_stored(read):
    plan = read("""name: Release
steps:
  - {id: list, run: x, retry: 2}
  - id: each
    for_each: $list.json
    concurrency: 4
    steps:
      - {id: sub, workflow: sub.yaml, when: $item.json.n > 1, on_error: continue}
  - id: both
    parallel: {branches: [{id: a, run: echo $each.stdout}, {id: b, approval: {approvers: [ana, me], count: 2}}]}
  - {id: tidy, run: x, always: true}""")
    assert outline(plan).splitlines() == [
        "Release is valid: 8 steps",
        "├─ list  3 attempts",
        "├─ each  for each of $list.json, 4 at once",
        "│  └─ sub  workflow sub.yaml · when $item.json.n > 1 · on error continue",
        "│     └─ in",
        "├─ both  parallel",
        "│  ├─ a",
        "│  └─ b  2 approvals from ana, me",
        "└─ tidy  always",
    ]
    assert Plan.from_json(plan.to_json()) == plan
