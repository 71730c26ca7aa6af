"""phasetrio gives the traces that real Node gave. oracle/README.md explains."""

import pytest
from oracle.generate import FAMILIES, generate
from oracle.live import node_fired_early
from oracle.replay import load_corpus, replay

pytestmark = pytest.mark.usefixtures("both_paths")

CORPUS = load_corpus()


def test_corpus_is_whole():
    assert len(CORPUS) == 1198
    assert {case["name"].partition("-")[0] for case in CORPUS} == set(FAMILIES)


@pytest.mark.parametrize("family", FAMILIES)
def test_traces_match_node(family):
    for case in CORPUS:
        if case["name"].startswith(f"{family}-"):
            assert replay(case["program"]) == case["trace"], case["name"]


def test_generator_still_makes_the_corpus():
    for case in CORPUS[::25]:
        family, seed = case["name"].split("-")
        assert generate(family, seed, size=8 + int(seed[1:]) % 50) == case["program"]


def test_only_an_early_refreshed_timer_is_excused():
    program = [
        ["timeout", "a", 5, [["tick", "t", [["refresh", "b"]]]]],
        ["timeout", "b", 5, []],
    ]
    ours = replay(program)
    assert ours == ["a@5", "t@5", "b@10"]
    assert node_fired_early(program, ["a@5", "t@5", "b@5"], ours)
    assert not node_fired_early(program, ["a@5", "t@5", "b@11"], ours)
    assert not node_fired_early(program, ["a@5", "b@5", "t@5"], ours)
    assert not node_fired_early(program, ["a@5", "t@5"], ours)
