"""Record fresh programs from real Node, and compare phasetrio's traces with them.

python -m oracle.live --seed S --count N [--node PATH]...
"""

import json
import sys

from .record import record_from_command_line
from .replay import replay

REPEATS = 3  # Trio shuffles its tasks.


def operations(ops):
    """Yield every operation of a program, however deeply it is nested."""
    for item in ops:
        if isinstance(item, list):
            if item and isinstance(item[0], str):
                yield item
            yield from operations(item)


def node_fired_early(program, expected, actual):
    """Whether the traces part where Node ran a timer sooner after its refresh than its delay."""
    same = 0
    while same < len(expected) and expected[same : same + 1] == actual[same : same + 1]:
        same += 1
    if same == len(expected):
        return False
    label, _, fired = expected[same].rpartition("@")
    delays = {op[1]: op[2] for op in operations(program) if op[0] in ("timeout", "interval")}
    refreshes = {}
    replay(program, refreshes)
    if label not in refreshes:
        return False
    position, refreshed = refreshes[label]
    return position <= same and int(fired) < refreshed + max(delays[label], 1)


def main():
    matched = known = failed = 0
    for case in record_from_command_line(__doc__):
        program, expected = case["program"], case["trace"]
        traces = (replay(program) for _ in range(REPEATS))
        actual = next((trace for trace in traces if trace != expected), None)
        if actual is None:
            matched += 1
        elif node_fired_early(program, expected, actual):
            known += 1
            print(f"{case['name']}: Node fired a refreshed timer early, a known difference")
        else:
            failed += 1
            print(case["name"], json.dumps(program), sep="\n  ")
            print("  node:     ", *expected, "\n  phasetrio:", *actual)
    print(f"{matched} matched, {known} known differences, {failed} mismatched")
    sys.exit(failed > 0 or matched == 0)


if __name__ == "__main__":
    main()
