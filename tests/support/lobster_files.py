"""Generate step files that mean the same to Lobster and to Taskbell. They avoid the differences in docs/flows.md."""

import json
import random

WORDS = ["red", "two words", "Grüße", "7", "", "a-b", "10.5"]
LITERALS = ["0", "2", "-1", "2.5", "7", "true", "false", "null", "red", "'two words'", '"7"', "''"]
FIELDS = ["n", "word", "flag", "none", "list", "list.0", "rows.0.name", "rows.1", "empty"]
SUB_FLOW = {
    "args": {"word": {"default": "none"}, "size": {"default": 1}},
    "steps": [
        {"id": "first", "run": 'printf %s "$LOBSTER_ARGS_JSON"'},
        {"id": "second", "run": "printf '<%s>' \"${word}\"", "when": "$first.json.size > 1"},
    ],
}


class Generator:
    """Each command adds what it was given to the file `trace`, so that every reference is compared."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.ids = (f"s{n}" for n in range(1000))
        self.data, self.values, self.optional = [], ["${word}", "${size}"], []

    def file(self):
        kinds = [self.source, self.reader, self.reader, self.failure, self.parallel, self.loop, self.sub_flow]
        kinds += [self.approval, self.form]
        steps = [self.source(), *(self.random.choice(kinds)() for _ in range(self.random.randint(3, 6)))]
        last = {"id": "last", "run": "cat", "stdin": " | ".join(self.values)}
        args = {"word": {"default": self.pick(WORDS)}, "size": {"default": self.random.randint(0, 3)}}
        return {"name": "generated", "args": args, "env": {"SHARED": "file ${size}"}, "steps": [*steps, last]}

    def pick(self, choices):
        return self.random.choice(choices)

    def field(self):
        return f"${self.pick(self.data)}.json.{self.pick(FIELDS)}"

    def value(self):
        return self.field() if self.random.random() < 0.5 else self.pick(self.values)

    def condition(self, depth=0, missing="absent"):
        form = self.random.random()
        if depth < 2 and form < 0.4:
            joined = self.pick([" && ", " || "]).join(self.condition(depth + 1, missing) for _ in range(2))
            return self.pick([joined, f"({joined})", f"!({joined})"])
        left = self.pick([self.field(), self.field(), f"${self.pick(self.data)}.json.{missing}"])
        if form > 0.8:
            return self.pick(["", "!"]) + self.pick([left, *self.optional])
        right = self.pick([*LITERALS, self.field(), self.field()])
        return f"{left} {self.pick(['==', '!=', '<', '<=', '>', '>='])} {right}"

    def source(self):
        rows = [{"name": self.pick(WORDS), "n": n} for n in range(self.random.randint(2, 3))]
        value = {"n": self.pick([0, 2, 2.0, 2.5, -1]), "word": self.pick(WORDS), "flag": self.pick([True, False])}
        value |= {"none": None, "list": self.random.sample([1, "7", "red", True], 2), "rows": rows, "empty": []}
        self.data.append(step_id := next(self.ids))
        return {"id": step_id, "run": f"echo '{json.dumps(value)}'"}

    def reader(self, *own, may_skip=True):
        # Lobster pastes a value into the script, so only single quotes keep its JSON whole.
        step_id, pasted = next(self.ids), self.pick([*own, self.field()])
        script = f"""printf '%s\\n' "{step_id}:$(cat):$OWN:$SHARED":'{pasted}' | tee -a trace"""
        step = {"id": step_id, "run": script, "stdin": self.pick([self.value(), f"in {self.value()}", *own])}
        step["env"] = {"OWN": f"{self.value()}/{self.value()}"}
        if may_skip and self.random.random() < 0.7:
            step[self.pick(["when", "condition"])] = self.condition()
            if not own:
                self.optional.append(f"${step_id}.skipped")
                self.values.append(f"skipped ${step_id}.skipped")
        return step

    def failure(self):
        step = {"id": next(self.ids), "run": "echo failing >> trace; exit 3", "when": self.condition()}
        self.optional.append(f"${step['id']}.error")
        retry = self.pick([{}, {"retry": {"max": 2, "delay_ms": 0}}])
        return step | retry | {"on_error": self.pick(["continue", "continue", "continue", "stop", "skip_rest"])}

    def parallel(self):
        branches = [self.reader(may_skip=False), {"id": next(self.ids), "run": "echo plain"}, self.source()]
        step_id = next(self.ids)
        self.values += [
            f"${step_id}.stdout",
            f"${step_id}.json.{branches[2]['id']}.rows",
            f"${branches[1]['id']}.stdout",
        ]
        return {"id": step_id, "parallel": {"branches": branches}}

    def loop(self):
        item, step_id = self.pick(["item", "row"]), next(self.ids)
        count = {"id": next(self.ids), "run": "echo $index.json", "when": self.pick(["true", "$index.json != 1"])}
        steps = [self.reader(f"${item}.json", f"${item}.stdout", "$index.stdout"), count]
        items = f"${self.pick(self.data)}.json.{self.pick(['rows', 'list', 'empty'])}"
        self.values.append(f"${step_id}.{self.pick(['json', 'stdout'])}")
        return {"id": step_id, "for_each": items, "item_var": item, "steps": steps}

    def sub_flow(self):
        given = {"word": f"${self.pick(self.data)}.json.word", "size": self.pick([1, 2])}
        self.values.append(f"${(step_id := next(self.ids))}.{self.pick(['json', 'stdout'])}")
        return {"id": step_id, "workflow": "sub.json", "workflow_args": given}

    def approval(self):
        step = {"id": next(self.ids), "approval": self.pick([True, "required", "Go on?"])}
        step["when"] = self.condition(missing="none")
        self.optional.append(f"${step['id']}.approved")
        self.values.append(f"approved ${step['id']}.approved")
        return step

    def form(self):
        schema = {"type": "object", "properties": {"x": {"type": "string"}, "n": {"type": "integer"}}}
        step_id = next(self.ids)
        self.values += [f"${step_id}.response.x", f"${step_id}.response", f"${step_id}.subject"]
        return {"id": step_id, "input": {"prompt": "Which?", "responseSchema": schema}}
