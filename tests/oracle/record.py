"""Record what real Node does with generated programs. Needs Linux, cc and node.

    python -m oracle.record --seed a --count 100 [--node PATH]... > fresh.jsonl

A program is kept only if every given node prints the same trace.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .generate import FAMILIES, Op, generate

HERE = Path(__file__).parent


def prepare(work: Path) -> None:
    source, library = HERE / "virtual_clock.c", work / "virtual_clock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-O1", source, "-o", library, "-ldl"], check=True)
    for number in range(500):
        os.mkfifo(work / str(number))


def trace(node: str, program: list[Op], work: Path) -> list[str]:
    done = subprocess.run(
        [node, HERE / "interpret.js", work],
        input=json.dumps(program),
        env={**os.environ, "LD_PRELOAD": str(work / "virtual_clock.so")},
        stdout=subprocess.PIPE,
        text=True,
        timeout=20,
        check=True,
    )
    return json.loads(done.stdout)


def record(
    seed: str, count: int, families: Iterable[str], nodes: list[str]
) -> Iterator[dict[str, Any]]:
    """Yield up to ``count`` cases of each family, in the format of the corpus."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        prepare(work)
        for family in families:
            for number in range(count):
                name = f"{family}-{seed}{number}"
                program = generate(family, f"{seed}{number}", size=8 + number % 50)
                first, *others = (trace(node, program, work) for node in nodes)
                if any(other != first for other in others):
                    print(f"{name}: the nodes disagree, left out", file=sys.stderr)
                    continue
                yield {"name": name, "program": program, "trace": first}


def record_from_command_line(description: str | None) -> Iterator[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", required=True)
    parser.add_argument("--count", type=int, default=100, help="programs per family")
    parser.add_argument("--family", action="append", choices=FAMILIES)
    parser.add_argument("--node", action="append", help="a node executable; may be repeated")
    args = parser.parse_args()
    nodes = args.node or ["node"]
    for program in ["cc", *nodes]:
        if shutil.which(program) is None:
            parser.error(f"recording needs {program}, which was not found")
    return record(args.seed, args.count, args.family or FAMILIES, nodes)


if __name__ == "__main__":
    for case in record_from_command_line(__doc__):
        print(json.dumps(case, separators=(",", ":")))
