// The twin of `_why/_explain.py`, which has the reasons.
import { FRAMES, fill, find, RACES, RULES, span } from "./why-findings.js";
import {
  ancestorsSince,
  CLOSE_CALL,
  isContested,
  isTimer,
  providerOf,
  wasWaiting,
} from "./why-history.js";
import { marginOf } from "./why-margins.js";
import { compare, otherReasons } from "./why-rules.js";
import { waitedIn } from "./why-sharing.js";
import { findSwap, USUAL_STALL } from "./why-swaps.js";

const SEARCH_BUDGET = 100_000;
const MOST_PAIRS = 200;

export function explain(one, other) {
  const [a, b] = one.index < other.index ? [one, other] : [other, one];
  const cleared = [a, b].filter((record) => record.cleared);
  if (cleared.length) return { verdict: "cleared", sentence: cleared.map(clearing).join(" ") };
  const words = { first: a.label, second: b.label };
  let findings = walk(a, b);
  const proof = findings.at(-1).key in RULES ? findings : secondReason(findings);
  if (proof) {
    const { reason, margin } = because(proof);
    const sentence = fill(FRAMES.rule, { ...words, reason, margin });
    return { verdict: margin ? "clock" : "rule", sentence };
  }
  const takes = whatASwapTakes(findings);
  findings = takes === null ? asDoubt(findings) : asRace(findings);
  const verdict = takes === null ? "doubt" : "race";
  const frame = FRAMES[findings.length > 1 ? `after_${verdict}` : verdict];
  const { pair, reason } = findings.at(-1);
  const sentence = fill(frame, { ...words, x: pair[0].label, y: pair[1].label, reason, takes });
  return { verdict, sentence };
}

function because(proof) {
  const [first, second] = proof;
  let { reason } = first;
  if (second && (!wasWaiting(first.pair[1], first.pair[0]) || first.key === "waited_for")) {
    const [a, b] = second.pair.map((each) => each.index);
    reason = fill(FRAMES.and, { reason, a, b, because: second.reason });
  }
  const least = proof.reduce((low, each) => Math.min(low, each.margin ?? low), Infinity);
  return { reason, margin: least < Infinity ? fill(FRAMES.margin, { margin: span(least) }) : "" };
}

function clearing({ label, phase, clearedBy, recording }) {
  const by = clearedBy === null ? "" : ` by ${recording.at(clearedBy)?.label ?? `#${clearedBy}`}`;
  return fill(FRAMES.cleared, { event: label, by, phase });
}

function walk(a, b) {
  const findings = [];
  for (let pair = [a, b]; pair; pair = findings.at(-1).restsOn) {
    findings.push({ ...compare(...pair), pair });
  }
  return findings;
}

function secondReason(findings) {
  const fitting = Math.floor(SEARCH_BUDGET / findings[0].pair[0].recording.count);
  const most = Math.max(2, Math.min(MOST_PAIRS, fitting));
  const keyOf = ([a, b]) => `${a.index},${b.index}`;
  const routes = new Map(findings.map((each, n) => [keyOf(each.pair), findings[n - 1]]));
  const proof = (pair, last) => {
    const chain = [];
    for (let each = { ...last, pair }; each; each = routes.get(keyOf(each.pair))) chain.push(each);
    return chain.reverse();
  };

  const ends = [findings.at(-1), findings[0], ...findings.slice(1, -1).reverse()];
  const pairs = [...new Set(ends)].slice(0, most).map((each) => each.pair);
  for (const pair of pairs) {
    for (const finding of [compare(...pair), ...otherReasons(...pair)]) {
      if (!(finding.key in RULES)) continue;
      if (!finding.restsOn) return proof(pair, finding);
      if (routes.has(keyOf(finding.restsOn)) || pairs.length >= most) continue;
      routes.set(keyOf(finding.restsOn), { ...finding, pair });
      pairs.push(finding.restsOn);
    }
  }
  for (const pair of pairs) {
    const timed = byTheClock(...pair);
    if (timed) return proof(pair, timed);
  }
  return null;
}

function byTheClock(a, b) {
  const margin = a.run === b.run ? marginOf(a, b) : null;
  if (margin === null || margin <= CLOSE_CALL) return null;
  if (b.due === null) return { ...find("clock", a, b), margin };
  if (a.due !== null) return { ...find("due_earlier", a, b, { gap: span(b.due - a.due) }), margin };
  const sleeper = isTimer(b) ? "the timer" : "the task";
  return { ...find("not_due", a, b, { sleeper, gap: span(b.due - a.ranAt) }), margin };
}

function whatASwapTakes(findings) {
  const { pair, key } = findings[0];
  if (key === "loops" || key === "threads") return blindSpot(...pair) ? null : "";
  const timing = findSwap(...pair, findings.at(-1).pair[0]);
  if (!timing) return null;
  const needs = (timing.stall > USUAL_STALL ? "_stall" : "") + (timing.lag ? "_lag" : "");
  return needs && FRAMES[`takes${needs}`];
}

function asRace(findings) {
  const { pair } = findings[0];
  return findings.at(-1).key in RACES ? findings : [{ ...find("other_timing", ...pair), pair }];
}

function asDoubt(findings) {
  if (!(findings.at(-1).key in RACES)) return findings;
  for (const place of [0, findings.length - 1]) {
    const { pair, key } = findings[place];
    const doubt = key !== "lock" && blindSpot(...pair);
    if (doubt) return [...findings.slice(0, place), { ...doubt, pair }];
  }
  const { pair } = findings[0];
  return [{ ...find("no_swap", ...pair), pair }];
}

function blindSpot(a, b) {
  for (const step of ancestorsSince(a, b)) {
    const words = { child: step.label };
    if (step.wake === "unseen") return find("unseen_waker", a, b, words);
    if (step.wake === "passed" && !providerOf(step)) return find("passed", a, b, words);
    if (waitedIn(step) === "semaphore" || isContested(step)) return find("contested", a, b, words);
  }
  return null;
}
