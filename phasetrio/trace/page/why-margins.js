// The twin of `_why/_margins.py`, which has the reasons.
import {
  between,
  competingTurns,
  descendantsOf,
  isCallback,
  isContested,
  isFromOutside,
  isTimer,
  mayOweAnything,
  parentsOf,
  stepTowards,
  sureParent,
  timeToSpare,
  waitOf,
} from "./why-history.js";
import { waitedIn } from "./why-sharing.js";

const nearestCount = ({ recording }) => (recording.count > 5000 ? 1 : 3);

export function marginOf(a, b) {
  if (!(isTimer(a) && isTimer(b) && a.loop === b.loop && a.due !== null)) return headStart(a, b);
  const byDeadline = headStart(a, b, true);
  const byList = byDeadline ? marginAgainstList(a, b) : null;
  return byList === null ? byDeadline : Math.min(byDeadline, byList);
}

export function marginOfTimeouts(a, b) {
  let least = null;
  for (let from = a; from !== b; ) {
    const step = stepTowards(from, b);
    if (!step) break;
    const spare = step.previous === from.index ? null : timeToSpare(step);
    if (spare !== null) least = Math.min(least ?? spare, spare);
    from = step;
  }
  return least;
}

export function closestTurn(job, source) {
  const turns = competingTurns(job, source);
  const older = turns.filter((each) => each.index < source.index).slice(-nearestCount(source));
  const newer = turns.filter((each) => each.index > source.index).slice(0, nearestCount(source));
  return [
    ...older.map((turn) => ({ turn, stall: headStart(turn, source) ?? 0 })),
    ...newer.map((turn) => ({ turn, stall: headStart(source, turn) ?? 0 })),
  ].sort((one, other) => one.stall - other.stall)[0];
}

export function marginAgainstList(a, b) {
  const others = possibleLeaders(a, b);
  if (!others.length) return null;
  const older = others.filter((each) => each.serial < b.serial).slice(-nearestCount(b));
  const newer = others.filter((each) => each.serial > b.serial).slice(0, nearestCount(b));
  const stalls = [...older, ...newer].map((other) => {
    if (other.until !== null || other.cleared) return 0;
    return (other.serial < b.serial ? headStart(other, b) : headStart(a, other, true)) ?? 0;
  });
  return Math.max(headStart(a, b) ?? 0, Math.min(...stalls));
}

function possibleLeaders(a, b) {
  const { recording, delay, loop, serial } = b;
  const others = recording.records.filter((each) => {
    if (each.delay !== delay || each.loop !== loop || each.due === null) return false;
    return each !== a && each !== b && (each.index !== null || each.until !== null);
  });
  if (!others.length) return [];
  const ancestors = new Set();
  for (let each = sureParent(b); each; each = sureParent(each)) ancestors.add(each);
  const [afterA, afterB] = [a, b].map((each) => descendantsOf(recording, each.queuedBy));
  return others
    .filter((each) => !ancestors.has(each) && !(each.serial > serial && afterB.has(each.queuedBy)))
    .filter((each) => !(delay > a.delay && each.serial > a.serial && afterA.has(each.queuedBy)))
    .sort((one, other) => one.serial - other.serial);
}

function headStart(a, b, byDeadline = false) {
  const [waysToA, waits, began] = [new Set([a]), new Map([[b, 0]]), new Map()];
  let [fromNowhere, startup, fork] = [0, 0, null];
  let [takesLock, hasUnseenCause, needsLoop] = [false, false, false];
  for (let row = Math.max(a.row, b.row); row >= 0; row--) {
    const record = a.recording.events[row];
    const [leadsToA, wait] = [waysToA.has(record), waits.get(record) ?? null];
    if (!leadsToA && wait === null) continue;
    if (leadsToA && wait !== null && waysToA.size === 1 && !hasUnseenCause) {
      [fork, fromNowhere] = [record, wait];
      break;
    }
    waysToA.delete(record);
    startup = Math.max(startup, record.startup ?? 0);
    const parents = parentsOf(record);
    if (leadsToA) {
      if (isFromOutside(record) || (waitedIn(record) !== "lock" && isContested(record)))
        return null;
      takesLock ||= waitedIn(record) === "lock";
      hasUnseenCause ||= mayOweAnything(record);
      needsLoop ||= isCallback(record) && !(byDeadline && record === a);
      for (const parent of parents) waysToA.add(parent);
    }
    for (const parent of parents.length ? parents : [null]) {
      const isCause = !parent || parent.index === record.queuedBy;
      const at = !parent || (isCause && !record.wake) ? record.setAt : parent.ranAt;
      began.set(parent, Math.min(at, began.get(parent) ?? at));
      if (wait === null) continue;
      const total = wait + (isCause ? waitOf(record) : 0);
      if (parent) waits.set(parent, Math.max(waits.get(parent) ?? 0, total));
      else fromNowhere = Math.max(fromNowhere, total);
    }
  }
  const held = takesLock || hasUnseenCause ? timeInLocks(a, fork) : 0;
  if (held === null || !began.has(fork)) return null;
  const time = byDeadline && a.due !== null ? a.due : a.ranAt;
  if (fork?.kind === "main") startup = fork.startup ?? 0;
  return began.get(fork) + fromNowhere - time - held - (needsLoop ? startup : 0);
}

function timeInLocks(a, fork) {
  const { recording } = a;
  let total = 0;
  for (const step of between(fork ?? recording.events[0], recording.events.at(-1))) {
    if (!recording.at(step.previous)?.locksHeld || step.task === a.task) continue;
    if (!["deadline", "checkpoint", "lock"].includes(step.wake)) return null;
    total += waitOf(step);
  }
  return total;
}
