// The twin of `_why/_explain.py`, which has the reasons.
import { ancestorsSince, CLOSE_CALL, isTimer, marginOf, wasWaiting } from "./why-history.js";
import { compare, FRAMES, fill, find, RACES, RULES, span } from "./why-rules.js";

const BLIND_SPOTS = { passed: "passed", unseen: "unseen_waker", lock: "other_lock" };

export function explain(one, other) {
  const [a, b] = one.index < other.index ? [one, other] : [other, one];
  const cleared = [a, b].filter((record) => record.cleared);
  if (cleared.length) return { verdict: "cleared", sentence: cleared.map(clearing).join(" ") };
  const findings = walk(a, b);
  const last = findings.at(-1);
  const words = { first: a.label, second: b.label, x: last.pair[0].label, y: last.pair[1].label };
  if (!(last.key in RULES)) {
    const verdict = last.key in RACES ? "race" : "doubt";
    const frame = FRAMES[findings.length > 1 ? `after_${verdict}` : verdict];
    return { verdict, sentence: fill(frame, { ...words, reason: last.reason }) };
  }
  let { reason } = findings[0];
  if (findings.length > 1 && !wasWaiting(b, a)) {
    const { pair, reason: because } = findings[1];
    reason = fill(FRAMES.and, { reason, a: pair[0].index, b: pair[1].index, because });
  }
  const least = findings.reduce((low, each) => Math.min(low, each.margin ?? low), Infinity);
  const margin = least < Infinity ? fill(FRAMES.margin, { margin: span(least) }) : "";
  const sentence = fill(FRAMES.rule, { ...words, reason, margin });
  return { verdict: margin ? "clock" : "rule", sentence };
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
  const end = findings.length - 1;
  if (findings[end].key in RULES) return findings;
  for (const place of [end, 0]) {
    const { pair } = findings[place];
    const timed = byTheClock(...pair);
    if (timed) return [...findings.slice(0, place), { ...timed, pair }];
  }
  for (const place of findings[end].key in RACES ? [0, end] : []) {
    const { pair, key } = findings[place];
    const doubt = key !== "lock" && blindSpot(...pair);
    if (doubt) return [...findings.slice(0, place), { ...doubt, pair }];
  }
  return findings;
}

function byTheClock(a, b) {
  const margin = a.run === b.run ? marginOf(a, b) : null;
  if (margin === null || margin <= CLOSE_CALL) return null;
  if (b.due === null) return { ...find("clock", a, b), margin };
  if (a.due !== null) return { ...find("due_earlier", a, b, { gap: span(b.due - a.due) }), margin };
  const sleeper = isTimer(b) ? "the timer" : "the task";
  return { ...find("not_due", a, b, { sleeper, gap: span(b.due - a.ranAt) }), margin };
}

function blindSpot(a, b) {
  const ancestor = ancestorsSince(a, b).find((each) => each.wake in BLIND_SPOTS);
  return ancestor && find(BLIND_SPOTS[ancestor.wake], a, b, { child: ancestor.label });
}
