// The twin of `_why/_phases.py`, which has the reasons.
import { trace } from "./run.js";
import {
  eventThatQueued,
  hasOneCause,
  isCallback,
  isFromOutside,
  isTimer,
  sureParent,
} from "./why-history.js";

export const rank = (phase) => trace.phases.indexOf(phase);
const isMainOrStep = (record) => record.kind === "main" || record.kind === "step";

export function isFirstAtStartup(timer) {
  if (!timer.awaitedAtStartup || timer.iteration !== 1) return false;
  let cause = eventThatQueued(timer);
  while (cause && !isMainOrStep(cause) && hasOneCause(cause)) cause = eventThatQueued(cause);
  return cause?.kind === "main";
}

export function phasesApart(a, b) {
  const way = [];
  let x = a;
  for (; hasFixedPhase(x) && eventThatQueued(x); x = eventThatQueued(x)) way.push(x);
  const phases = way
    .filter(isCallback)
    .map((each) => each.phase)
    .reverse();
  if (!phases.length) return [];
  const start = rank(isCallback(x) ? x.phase : phases[0]);
  const goal = phases.reduce(nextPhase, start);

  const found = [];
  let [nearest, count] = [b.phase, 0];
  for (let y = b; y && y.index >= x.index; y = sureParent(y)) {
    if (isCallback(y)) {
      if (y.loop !== a.loop) break;
      if (y !== b && !(y.phase === "poll" && nearest === "poll")) {
        count += nextPhase(rank(y.phase), nearest) - rank(y.phase);
      }
      nearest = y.phase;
    }
    const reached = isCallback(y) && rank(nearest) === start ? start : nextPhase(start, nearest);
    if (reached + count > goal) found.push([x, y]);
  }
  return found.reverse();
}

function hasFixedPhase(record) {
  if (isTimer(record)) return isFirstAtStartup(record);
  return !isMainOrStep(record) && !isFromOutside(record) && hasOneCause(record);
}

function nextPhase(position, phase) {
  const { length } = trace.phases;
  return position + ((rank(phase) - (position % length) - 1 + length) % length) + 1;
}
