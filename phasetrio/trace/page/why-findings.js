// The twin of `_why/_findings.py`, which has the reasons.
import { trace } from "./run.js";

export const { rule: RULES, race: RACES, doubt: DOUBTS, frame: FRAMES } = trace.sentences;
const REASONS = { ...RULES, ...RACES, ...DOUBTS };

export const fill = (template, words) => template.replace(/\{(\w+)\}/g, (_, key) => words[key]);
export const span = (micros) =>
  `${Number((Math.floor((micros + 5) / 10) / 100).toPrecision(10))} ms`;

export function find(key, a, b, words = {}, restsOn = null) {
  const phases = { first: a.phase, second: b.phase, queued_in: a.queuedPhase };
  const all = { ...words, ...phases, a: a.index, b: b.index, queue: a.queue };
  return { key, reason: fill(REASONS[key], all), restsOn, margin: null };
}
