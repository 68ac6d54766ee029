import json

import pytest

from bot.operations import retry_offers
from bot.presentation import flow_cards
from ledger.errors import Conflict, Invalid
from ledger.flows import actions, environment, results, steps, transitions, traversal
from ledger.maintenance import audit, sweep
from ledger.tasks import records as tasks
from ledger.tasks.records import Status
from ledger.timing import DAY, HOUR, SECOND
from tests.ledger.test_flat_cost import count_steps
from tests.support.ledgers import ClockedLedger
from tests.support.step_runner import StepRunner
from tests.support.work import Simulator

HOSTILE = """a  b'; touch ran; ' "$(touch ran)" `touch ran` \\ * $HOME ${v} $a.stdout\nEOF\ntouch ran #"""
FLAKY = "'[ $item.json != b ] || [ -e mended ]'"


@pytest.fixture
def runner(simulator):
    return StepRunner(simulator)


def file(*steps, **keys):
    return json.dumps({"steps": steps, **keys})


async def test_output_is_data_wherever_a_later_step_refers_to_it(runner):
    (runner.folder / "value").write_text(json.dumps({"v": HOSTILE, "all": [HOSTILE]}))
    (runner.folder / "sub.yaml").write_text(file({"id": "in", "run": "printf %s ${v} >> out"}, args={"v": None}))
    script = """printf %s $a.json.v "$a.json.v" '$a.json.v' "$(printf %s $a.json.v)" "$V" "$(cat)" > out
cat >> out <<EOF
$a.json.v
EOF"""
    flow = await runner.run(
        file(
            {"id": "a", "run": "cat value"},
            {"id": "b", "run": script, "env": {"V": "$a.json.v"}, "stdin": "$a.json.all.0"},
            {"id": "c", "for_each": "$a.json.all", "steps": [{"id": "d", "run": "printf %s $item.json >> out"}]},
            {"id": "e", "workflow": "sub.yaml", "workflow_args": {"v": "$a.json.v"}},
            {"id": "f", "run": "echo $(( $a.json.v + 1 ))"},
        )
    )
    assert (runner.folder / "out").read_text() == HOSTILE * 7 + "\n" + HOSTILE * 2
    assert flow.error == "Step f: $a.json.v is used in arithmetic, so its value must be a whole number."
    assert not (runner.folder / "ran").exists()


async def test_only_a_plain_word_may_stand_in_a_text_that_is_run_again(runner):
    (runner.folder / "value").write_text(json.dumps(HOSTILE))
    flow = await runner.run(
        file(
            {"id": "a", "run": "cat value"},
            {"id": "tag", "run": "echo v1.2"},
            {"id": "b", "run": """sh -c 'printf %s $tag.stdout "$1" > out' sh $a.json"""},
            {"id": "c", "run": "sh -c 'echo $a.json'"},
        )
    )
    assert (runner.folder / "out").read_text() == f"v1.2{HOSTILE}"
    assert flow.error.startswith("Step c: $a.json is not one plain word, and another shell")


@pytest.mark.parametrize(
    ("scan", "later", "outcome"),
    [
        ("echo {}", "true", "Step gate: $scan.json.risky is missing: there is no risky in a mapping that has no"),
        ("exit 1", "true", "Step gate: $scan.json.risky is missing: the step scan failed."),
        ("echo {}", "$gate.approved", "succeeded"),
    ],
)
async def test_a_missing_field_is_no_reason_to_go_on_without_an_approval(runner, scan, later, outcome):
    flow = await runner.run(f"""steps:
      - {{id: scan, run: '{scan}', on_error: continue}}
      - {{id: gate, approval: required, when: $scan.json.risky}}
      - {{id: ship, run: 'true', when: {later}, always: true}}""")
    assert ((flow.error or flow.status)[: len(outcome)], runner.ran) == (outcome, ["scan"])


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (
            "run: echo $a.json.items.0.nme",
            "$a.json.items.0.nme is missing: there is no nme in a mapping that has name.",
        ),
        ("run: cat, stdin: $a.json.items.1", "$a.json.items.1 is missing: there is no 1 in a list of 1."),
        ("run: env, env: {A: $no.stdout}", "$no.stdout is missing: the step no was skipped."),
        ("approval: Ship $a.json.tag", "$a.json.tag is missing: there is no tag in a mapping that has items."),
        ("for_each: $a.json, steps: [{id: c, run: x}]", "`for_each` needs a list, and $a.json is a mapping."),
        ("run: x, when: $text.json.risky", "$text.json.risky cannot be read: the step text gave no valid JSON."),
    ],
)
async def test_a_missing_field_stops_the_step_and_is_named(runner, step, error):
    flow = await runner.run(f"""steps:
      - {{id: a, run: 'echo ''{{"items": [{{"name": 1}}]}}'''}}
      - {{id: text, run: echo Warning}}
      - {{id: no, run: x, when: $a.json.absent}}
      - {{id: b, {step}}}""")
    assert (flow.status, flow.error, runner.ran) == ("failed", f"Step b: {error}", ["a", "text"])


@pytest.mark.parametrize(
    ("printed", "error"),
    [
        ("[" * 200 + "]" * 200, "gave no valid JSON"),
        ("[NaN]", "gave no valid JSON"),
        (json.dumps(["x" * 4 * 1024**2]), "over the limit of 4 MiB"),
        (json.dumps(["x" * 100_001]), "only `stdin` can carry it"),
        ('["a\\u0000b"]', "has a NUL character"),
    ],
    ids=range(5),
)
async def test_output_that_no_command_could_be_given_stops_the_step(runner, printed, error):
    (runner.folder / "value").write_text(printed)
    flow = await runner.run("steps: [{id: a, run: cat value}, {id: b, run: echo $a.json.0, when: $a.json == $a.json}]")
    assert error in flow.error


async def test_a_flow_that_goes_on_after_failures_names_them(runner):
    flow = await runner.run("""steps:
      - {id: a, run: exit 3, on_error: continue}
      - {id: b, run: echo $a.errorMessage, when: $a.error}
      - {id: c, run: exit 4, on_error: skip_rest}
      - {id: d, run: x}
      - {id: tidy, run: echo tidied, always: true}""")
    (notice,) = await runner.ledger.notices()
    assert (flow.status, runner.ran) == ("succeeded", ["a", "b", "c", "tidy"])
    assert (notice.payload.text, notice.payload.output) == ("2 steps failed: a (Exit 3), c (Exit 4).", "Exit 3.")
    assert (await runner.statuses())["d"] == "not_run"


async def test_clean_up_follows_each_failure_but_passes_no_approval(runner):
    flow = await runner.run("""steps:
      - {id: a, run: test -e mended}
      - {id: b, run: 'true'}
      - {id: tidy, run: 'true', always: true}
      - {id: gate, approval: required}
      - {id: guarded, run: 'true', always: true}""")
    assert (flow.status, runner.ran) == ("failed", ["a", "tidy"])
    (runner.folder / "mended").touch()
    assert ((await runner.retry()).status, runner.ran) == ("waiting", ["a", "b", "tidy"])
    assert ((await runner.answer("reject")).status, (await runner.statuses())["guarded"]) == ("cancelled", "not_run")


@pytest.mark.parametrize(("first", "ran"), [("false", ["sub/a"]), ("true", ["sub/a", "sub/b", "tidy"])])
async def test_clean_up_waits_for_an_approval_inside_a_sub_flow(runner, first, ran):
    sub = f"steps: [{{id: a, run: '{first}'}}, {{id: gate, approval: Go on}}, {{id: b, run: 'false'}}]"
    (runner.folder / "sub.yaml").write_text(sub)
    await runner.start("steps: [{id: sub, workflow: sub.yaml}, {id: tidy, run: 'true', always: true}]")
    (runner.folder / "sub.yaml").unlink()
    flow = await runner.finish()
    flow = await runner.answer() if flow.is_live else flow
    assert (flow.status, runner.ran) == ("failed", ran)


async def test_a_retry_runs_only_the_parts_that_did_not_succeed(runner):
    flow = await runner.run(f"""steps:
      - id: both
        parallel:
          branches:
            - {{id: fine, run: 'true'}}
            - id: each
              for_each: [a, b, c, d]
              steps: [{{id: one, run: echo $index.json}}, {{id: two, run: {FLAKY}}}]
      - {{id: show, run: cat, stdin: $each.json.1}}""")
    assert (flow.error, (await runner.statuses())["both/each[2]"]) == ("Step both/each[1]/two: Exit 1.", "not_run")
    (runner.folder / "mended").touch()
    assert (await runner.retry()).summary == '{"item":"b","index":1,"one":1,"two":""}'
    assert runner.ran == [*(f"both/each[{n // 2}]/{('one', 'two')[n % 2]}" for n in range(3, 8)), "show"]


async def test_retry_is_offered_only_on_the_steps_that_it_would_run(runner):
    await runner.run("steps: [{id: a, run: 'false', on_error: continue}, {id: b, run: 'false'}]")
    await runner.retry()
    failed = await runner.ledger.read(tasks.select, "TRUE ORDER BY seq")
    assert await retry_offers.among(runner.ledger, runner.simulator.settings, failed) == {failed[2].task_id}


async def test_a_block_tries_again_by_itself_after_its_delay(runner):
    flow = await runner.run(f"steps: [{{id: e, for_each: [a, b], retry: 1, steps: [{{id: s, run: {FLAKY}}}]}}]")
    assert (flow.status, runner.ran) == ("running", ["e[0]/s", "e[1]/s"])
    runner.ledger.skip(SECOND)
    assert ((await runner.finish()).status, runner.ran[2:]) == ("failed", ["e[1]/s"])


async def test_a_loop_keeps_to_its_concurrency_and_its_pauses(runner):
    await runner.start("""steps:
      - {id: e, for_each: [1, 2, 3, 4, 5], concurrency: 2, batch_size: 3, pause_ms: 1000,
         steps: [{id: s, run: echo ok}]}""")
    first = await runner.claim_all()
    await runner.execute(first["e[1]/s"])
    second = await runner.claim_all()
    assert (list(first), list(second)) == (["e[0]/s", "e[1]/s"], ["e[2]/s"])
    for attempt in (first["e[0]/s"], second["e[2]/s"]):
        await runner.execute(attempt)
    assert await runner.claim_all() == {}
    runner.ledger.skip(SECOND)
    assert (await runner.finish()).summary.splitlines() == [f"e[{n}]: ok" for n in range(5)]


async def test_any_takes_the_first_to_succeed_and_stops_the_rest(runner):
    await runner.start("""steps:
      - id: race
        parallel: {wait: any, branches: [{id: a, run: exit 1}, {id: b, run: echo b}, {id: c, run: x}]}
      - {id: z, run: echo $race.stdout $c.skipped}""")
    claimed = await runner.claim_all()
    await runner.execute(claimed["race/a"])
    assert (await runner.fresh()).status == "running"
    await runner.execute(claimed["race/b"])
    assert (await runner.claim_all(), (await runner.task_statuses())["race/c"]) == ({}, "cancelled")
    await runner.simulator.end(claimed["race/c"], Status.CANCELLED)
    assert ((flow := await runner.finish()).status, flow.summary) == ("succeeded", "b true")


async def test_any_takes_the_earliest_of_those_that_succeeded_while_nothing_watched(runner):
    await runner.start(
        "steps: [{id: p, parallel: {wait: any, branches: [{id: a, run: echo a}, {id: b, run: echo b}]}}]"
    )
    claimed = await runner.claim_all()
    for path in ("p/b", "p/a"):
        await runner.execute(claimed[path])
        runner.ledger.skip(SECOND)
    assert (await runner.finish()).summary == "b"


async def test_a_timeout_stops_a_block_whatever_its_steps_would_catch_and_it_cleans_up(runner):
    (runner.folder / "sub.yaml").write_text(
        "steps: [{id: a, run: x, on_error: continue}, {id: b, run: x}, {id: tidy, run: 'true', always: true}]"
    )
    await runner.start("steps: [{id: sub, workflow: sub.yaml, timeout_ms: 1000}]")
    (hung,) = (await runner.claim_all()).values()
    runner.ledger.skip(SECOND)
    assert await runner.claim_all() == {}
    await runner.simulator.end(hung, Status.CANCELLED)
    assert (await runner.finish()).error == "Step sub/a: sub reached its timeout of 1s."
    assert await runner.task_statuses() == {"sub/a": "timed_out", "sub/tidy": "succeeded"}


async def test_a_lost_branch_blocks_the_flow_once_the_others_have_ended(runner):
    await runner.start("""steps:
      - {id: p, on_error: continue, parallel: {branches: [{id: a, run: 'true'}, {id: b, run: 'true'}]}}""")
    claimed = await runner.claim_all()
    await runner.simulator.end(claimed["p/a"], Status.LOST)
    assert (await runner.fresh()).status == "running"
    await runner.execute(claimed["p/b"])
    assert (await runner.fresh()).blocked_task_id == claimed["p/a"].task_id
    assert ((await runner.retry()).status, runner.ran) == ("succeeded", ["p/a"])


async def test_cancel_stops_every_branch_and_question_and_nothing_cleans_up(runner):
    await runner.start("""steps:
      - id: p
        parallel:
          branches:
            - {id: a, run: x}
            - {id: e, for_each: [1, 2, 3], concurrency: 2, steps: [{id: gate, approval: Ship $item.json}]}
            - {id: w, wait: green}
      - {id: tidy, run: x, always: true}""")
    assert [each.prompt for each in await runner.questions()] == ["Ship 1", "Ship 2"]
    assert await runner.ledger.read(audit.findings) == []
    await runner.change(transitions.cancel, "Cancelled.")
    assert (await runner.task_statuses(), await runner.questions()) == ({"p/a": "cancelled"}, [])
    assert set((await runner.statuses()).values()) == {"cancelled", "not_run"}
    await runner.ledger.accept_at("slack:channel:C1")
    runner.ledger.skip(40 * DAY)
    await sweep.sweep(runner.ledger)
    assert await runner.ledger.read(lambda tx: tx.value("SELECT count(*) FROM flow_steps")) == 0


async def test_a_retry_asks_again_for_a_lapsed_approval_in_a_sub_flow_that_is_done(runner):
    (runner.folder / "sub.yaml").write_text("steps: [{id: gate, run: echo plan, approval: {timeout: 1h}}]")
    await runner.run("steps: [{id: sub, workflow: sub.yaml}, {id: b, run: 'true'}, {id: c, run: test -e mended}]")
    assert (await runner.answer()).status == "failed"
    runner.ledger.skip(HOUR)
    (runner.folder / "mended").touch()
    assert ((await runner.retry()).status, (await runner.questions())[0].preview) == ("waiting", "plan")
    assert ((await runner.answer()).status, runner.ran) == ("succeeded", ["c"])


async def test_two_people_approve_each_for_themselves(runner):
    await runner.run("""steps:
      - {id: gate, approval: {count: 2}, stdin: The plan}
      - {id: ship, run: echo $gate.approvedBy / $gate.initiatedBy / $gate.stdout}
      - {id: last, approval: required}""")
    assert (await runner.questions())[0].preview == "The plan"
    card = await runner.ledger.read(flow_cards.card, await runner.answer())
    assert "gate: approved by ana, 1 of 2 · needs approval" in card.text
    with pytest.raises(Conflict, match="already approved"):
        await runner.answer()
    await runner.answer(by="me")
    assert (await runner.answer()).summary == "ana, me / ana / The plan"
    with pytest.raises(Invalid, match="needs 2 approvals, and only 1"):
        await runner.start("steps: [{id: gate, approval: {count: 2, require_different_approver: true}}]")


async def test_a_commands_json_supplies_its_question_but_not_who_may_answer(runner):
    asked = {"n": 2, "requiresApproval": {"prompt": "Send?", "items": [{"to": 1}, "b"], "requiredApprover": "ana"}}
    gate = {"prompt": "$a.json.n mails", "required_approver": "me"}
    await runner.run(file({"id": "a", "run": f"echo '{json.dumps(asked)}'", "approval": gate}, {"id": "b", "run": "x"}))
    (question,) = await runner.questions()
    assert (question.prompt, question.preview, question.approvers.names) == ("2 mails\nSend?", '{"to":1}\nb', ["me"])


@pytest.mark.parametrize(
    ("schema", "kind", "wrong", "right", "response"),
    [
        ("{enum: [1, 2]}", "choice", "3", "2", "2"),
        ("{properties: {x: {enum: [a, b]}}, required: [x]}", "choice", "c", "b", '{"x":"b"}'),
        ("{type: string, minLength: 3}", "text", "a", "a b", "a b"),
        ("{type: integer, maximum: 5}", "form", "6", "5", "5"),
        ("{properties: {ok: {type: boolean}}, required: [ok]}", "choice", "maybe", "ok=false", '{"ok":false}'),
        ("{enum: [1, all]}", "choice", "2", "all", "all"),
        ("{type: boolean}", "choice", "2", "n", "false"),
        ("{oneOf: [{const: 1}, {const: 2.5}]}", "choice", "2", "2.5", "2.5"),
        ("{type: array, items: {enum: [eu, us]}}", "form", "eu, mars", "Eu, us", '["eu","us"]'),
        ("{items: {$ref: '#/$defs/n'}, $defs: {n: {type: integer, minimum: 1}}}", "form", "1,x", "[1, 2]", "[1,2]"),
        (
            "{properties: {n: {type: number, minimum: 1}, ok: {type: boolean, default: true}}}",
            "form",
            "n=0",
            "n=1.5",
            '{"n":1.5,"ok":true}',
        ),
    ],
)
async def test_an_input_takes_only_an_answer_that_fits(runner, schema, kind, wrong, right, response):
    await runner.run(f"""steps:
      - {{id: a, run: echo draft}}
      - {{id: form, input: {{prompt: Which, responseSchema: {schema}}}}}
      - {{id: b, run: printf %s $form.subject $form.response}}""")
    assert [(each.kind, each.preview) for each in await runner.questions()] == [(kind, "draft")]
    with pytest.raises(Invalid):
        await runner.answer("answer", wrong)
    assert (await runner.answer("answer", right)).summary == f"draft\n{response}"


async def test_a_field_with_a_secrets_name_is_masked_but_not_the_key_of_an_item(runner):
    inner = {"id": "s", "run": "x $item.json.key $item.json.apiToken"}
    await runner.start(
        file({"id": "e", "for_each": [{"key": "SHOP-12345", "apiToken": "a1b2c3d4e5"}], "steps": [inner]})
    )
    assert environment.secrets_in((await runner.claim_all())["e[0]/s"].launch.env) == ["a1b2c3d4e5"]


async def test_a_secret_answer_is_masked_in_all_later_steps(runner):
    await runner.run("""steps:
      - {id: form, input: {prompt: Sign in, responseSchema: {properties: {code: {format: password}}}}}
      - {id: gate, approval: Use $form.response.code}
      - {id: b, run: x}""")
    await runner.answer("answer", "correct-horse")
    (question,) = await runner.questions()
    await runner.ledger.write(actions.decide, question, "ana", "approve")
    assert (question.prompt, (await runner.claim_all())["b"].launch.secrets) == ("Use [secret]", ["correct-horse"])


async def test_a_model_call_is_an_agents_step_with_its_schema(runner):
    call = """llm.invoke --model any --prompt "Is it \\"$a.stdout\\" | cold?" --output-schema '{"type": "object"}'"""
    await runner.start(
        file(
            {"id": "a", "run": "printf wet"},
            {"id": "b", "pipeline": call, "stdin": "$a.stdout"},
            {"id": "c", "run": "echo $b.json.output.data.cold $b.json.cold"},
        )
    )
    await runner.execute((await runner.claim_all())["a"])
    attempt = (await runner.claim_all())["b"]
    assert (attempt.prompt.text, attempt.prompt.schema) == ('Is it "wet" | cold?', {"type": "object"})
    await runner.simulator.end(attempt, printed=b'{"cold": true}')
    assert (await runner.finish()).summary == "true true"


async def test_too_many_items_are_refused_and_many_skipped_ones_take_several_moves(runner):
    loop = {"id": "e", "for_each": "$a.json", "steps": [{"id": "s", "run": "x", "when": "$item.json < 0"}]}
    flow = await runner.run(file({"id": "a", "run": "echo [$(seq -s, 10001)]"}, loop))
    assert "over the limit of 10,000 items" in flow.error
    assert (await runner.run(file({"id": "a", "run": "echo [$(seq -s, 130)]"}, loop))).status == "succeeded"


async def test_branches_are_read_together_only_up_to_the_limit_of_a_reference(runner, monkeypatch):
    monkeypatch.setattr(results, "MAX_BYTES", 1000)
    branches = [{"id": name, "run": "echo [$(seq -s, 150)]"} for name in "abc"]
    last = {"id": "z", "run": "echo $p.json.b.149"}
    assert (await runner.run(file({"id": "p", "parallel": {"branches": branches[:2]}}, last))).summary == "150"
    flow = await runner.run(file({"id": "p", "parallel": {"branches": branches}}, last))
    assert "The output of p is over the limit" in flow.error


@pytest.mark.parametrize("kind", ["for_each", "parallel"])
async def test_steps_with_long_inputs_begin_over_several_writes(runner, monkeypatch, kind):
    monkeypatch.setattr(traversal, "_CHARACTERS_IN_A_MOVE", 1000)
    step = {"id": "s", "run": "wc -l >> out", "stdin": "0\n$a.stdout"}
    block = {
        "for_each": {"for_each": [1, 2, 3], "concurrency": 3, "steps": [step]},
        "parallel": {"parallel": {"branches": [step | {"id": name} for name in "xyz"]}},
    }
    await runner.start(file({"id": "a", "run": "seq 200"}, {"id": "b", **block[kind]}))
    await runner.execute((await runner.claim_all())["a"])
    await runner.simulator.tick()
    assert len(await runner.task_statuses()) == 1 + 1
    claimed = await runner.claim_all()
    assert len(claimed) == 3
    for attempt in claimed.values():
        await runner.execute(attempt)
    assert ((await runner.finish()).status, (runner.folder / "out").read_text().split()) == ("succeeded", ["201"] * 3)


async def test_the_card_of_five_hundred_steps_is_short(runner):
    loop = {"id": "e", "for_each": list(range(300)), "concurrency": 10, "steps": [{"id": "s", "run": "x"}]}
    rest = [{"id": f"s{n}", "run": "x"} for n in range(497)]
    await runner.start(file({"id": "a", "run": "false", "on_error": "continue"}, loop, *rest))
    await runner.execute((await runner.claim_all())["a"])
    await runner.simulator.end((await runner.claim_all())["e[3]/s"], Status.FAILED)
    lines = (await runner.ledger.read(flow_cards.card, await runner.fresh())).text.splitlines()
    assert lines[:3] == [
        "1 failed · 1 running · 497 to go",
        "❌ a: Exit 1.",
        "🔄 e: 1 failed · 9 running · 290 not run",
    ]
    assert ("↳ ❌ [3]/s: It broke." in lines, len(lines)) == (True, 8)


async def test_the_card_shows_a_failure_that_a_long_loop_went_on_after(runner):
    inner = {"id": "s", "run": "false", "when": "$index.json == 25", "on_error": "continue"}
    flow = await runner.run(file({"id": "e", "for_each": list(range(40)), "steps": [inner]}))
    card = await runner.ledger.read(flow_cards.card, flow)
    assert card.text.splitlines() == ["✅ e: 40 done · 1 step failed", "↳ ❌ [25]/s: Exit 1."]


async def test_a_loop_does_not_read_an_earlier_output_again_for_each_item(runner, monkeypatch):
    parses, parse = [], results.parsed
    monkeypatch.setattr(results, "parsed", lambda text: parses.append(text) or parse(text))
    inner = {"id": "s", "run": "echo $a.json.tag $item.json", "when": "!$a.json.dry"}
    flow = await runner.run(
        file(
            {"id": "a", "run": """echo '{"tag": "v2", "all": [1, 2, 3, 4]}'"""},
            {"id": "e", "for_each": "$a.json.all", "steps": [inner]},
        )
    )
    assert (flow.summary.splitlines()[-1], len(parses)) == ("e[3]: v2 4", 1)


async def test_a_thousand_items_cost_no_more_each_than_a_hundred(tmp_path, monkeypatch):
    """Measured in SQLite's own steps, over the last items, when the most is already done."""

    async def steps_for_ten(count):
        async with ClockedLedger(tmp_path / f"{count}.sqlite") as ledger:
            runner = StepRunner(Simulator(ledger, tmp_path))
            inner = {"id": "s", "run": "true", "when": f"$index.json >= {count - 15}"}
            await runner.start(file({"id": "e", "for_each": list(range(count)), "concurrency": 5, "steps": [inner]}))
            claimed = await runner.claim_all()
        with monkeypatch.context() as patch:
            steps, _ = count_steps(patch)
            async with ClockedLedger(ledger.database) as ledger:
                runner = StepRunner(Simulator(ledger, tmp_path))
                for _ in range(2):
                    for attempt in claimed.values():
                        await runner.execute(attempt)
                    claimed = await runner.claim_all()
        assert len(claimed) == 5
        return steps.total()

    assert await steps_for_ten(1000) < 1.05 * await steps_for_ten(100)


async def test_a_step_that_is_skipped_for_a_missing_field_names_it(runner):
    flow = await runner.run("""steps:
      - {id: a, run: "echo [0]"}
      - {id: typo, run: x, when: $a.json.length > 0}
      - {id: zero, run: x, when: $a.json.0 > 0}
      - {id: after, run: x, when: $zero.json.n > 0}
      - {id: each, for_each: $a.json, steps: [{id: s, run: x, when: $item.json.name}]}""")
    progress = steps.flattened(await runner.ledger.read(steps.progress_of, flow))
    assert {step.id: step.verdict for _, step in progress if step.status == "skipped"} == {
        "typo": "$a.json.length is missing",
        "zero": "",
        "after": "",
        "s": "$item.json.name is missing",
    }
