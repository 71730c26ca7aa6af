"""Random event-loop programs. README.md gives the format."""

import random

Op = list[object]

SCHEDULING = {"log": 1, "tick": 3, "microtask": 3, "immediate": 4, "timeout": 4}
HANDLES = {"timeout": 2, "interval": 2, "clear": 2, "unref": 1, "ref": 0.5, "refresh": 1.5}
PROMISES = {
    "pending": 2,
    "settle": 3,
    "then": 5,
    "catch": 2,
    "finally": 2,
    "combine": 2,
    "async": 3,
}
IO = {"io": 4, "close": 3}
BLOCKING = {"busy": 3, "timeout": 3}

FAMILIES = {
    "queues": [SCHEDULING],
    "handles": [SCHEDULING, HANDLES],
    "promises": [SCHEDULING, PROMISES],
    "io": [SCHEDULING, IO],
    "blocked": [SCHEDULING, HANDLES, BLOCKING],
    "everything": [SCHEDULING, HANDLES, PROMISES, IO, BLOCKING],
}
DELAYS = [0, 0, 1, 2, 3, 5, 5, 10]


class Generator:
    def __init__(self, family: str, seed: str, size: int) -> None:
        self.random = random.Random(f"{family}/{seed}")
        self.weights = [item for group in FAMILIES[family] for item in group.items()]
        self.budget = size
        self.count = 0
        self.labels: dict[str, list[str]] = {
            k: [] for k in ("timer", "handle", "promise", "pending")
        }

    def body(self, depth: int) -> list[Op]:
        length = (
            self.random.randint(3, 8) if depth == 0 else self.random.randint(0, max(0, 4 - depth))
        )
        return [op for _ in range(length) if self.budget > 0 and (op := self.op(depth + 1))]

    def label(self, name: str, *kinds: str) -> str:
        self.count += 1
        label = f"{name}{self.count}"
        for kind in kinds:
            self.labels[kind].append(label)
        return label

    def pick(self, kind: str) -> str | None:
        return self.random.choice(self.labels[kind][-6:]) if self.labels[kind] else None

    def source(self) -> str:
        return (self.random.random() < 0.75 and self.pick("promise")) or self.label("v")

    def result(self, kinds: str = "value value promise throw") -> list[str]:
        kind = self.random.choice(kinds.split())
        return [kind, self.source() if kind == "promise" else self.label("v")]

    def op(self, depth: int) -> Op | None:
        self.budget -= 1
        names, weights = zip(*self.weights, strict=True)
        name = self.random.choices(names, weights)[0]
        match name:
            case "log":
                return [name, self.label(name)]
            case "busy":
                return [name, self.random.choice([1, 1, 2, 4, 7, 12])]
            case "tick" | "microtask" | "io" | "close":
                return [name, self.label(name), self.body(depth)]
            case "immediate":
                return [name, self.label(name, "handle"), self.body(depth)]
            case "timeout":
                delay = self.random.choice(DELAYS)
                return [name, self.label(name, "handle", "timer"), delay, self.body(depth)]
            case "interval":
                label = self.label(name, "handle", "timer")
                return [
                    name,
                    label,
                    self.random.choice(DELAYS),
                    self.random.randint(2, 3),
                    self.body(depth + 1),
                ]
            case "clear" | "unref" | "ref" | "refresh":
                target = self.pick("timer" if name == "refresh" else "handle")
                return [name, target] if target else None
            case "pending":
                return [name, self.label("p", "promise", "pending")]
            case "settle":
                target = self.pick("pending")
                return [name, target, self.result("value value throw")] if target else None
            case "then" | "catch" | "finally":
                source, result, body = self.source(), self.result(), self.body(depth)
                return [name, self.label(name, "promise"), source, body, result]
            case "combine":
                how = self.random.choice(["all", "all_settled", "race", "any"])
                sources = [self.source() for _ in range(self.random.randint(1, 3))]
                return [name, self.label(how, "promise"), how, sources]
            case _:
                result = self.result()
                steps = [
                    [self.source(), self.body(depth)] for _ in range(self.random.randint(0, 3))
                ]
                return [name, self.label(name, "promise"), steps, result]


def generate(family: str, seed: str, size: int = 40) -> list[Op]:
    return Generator(family, seed, size).body(0)
