// The twin of `_why/_model_program.py`, which has the reasons.
import {
  eventThatQueued,
  isCallback,
  isFromOutside,
  isTimer,
  mayOweAnything,
  parentsOf,
} from "./why-history.js";
import { waitedIn } from "./why-sharing.js";

const EVENTS_AROUND = 200;
const MOST_BEFORE = 10_000;

export function programAround(a, b, origin) {
  const { recording } = a;
  let start = Math.max(recording.dropped, origin.index - EVENTS_AROUND, a.index - MOST_BEFORE);
  const [forA, forB] = [ancestorsFrom(a, start), ancestorsFrom(b, start)];
  if (!canBeTimed(forA, forB, start)) return null;
  let before = recording.at(start - 1);
  if (!before && !["main", "step"].includes(recording.at(start).kind))
    before = recording.at(start++);
  while (before && recording.at(start) && continuesPhase(recording.at(start), before)) {
    before = recording.at(start++);
  }
  if (start > a.index || a.run !== b.run) return null;
  const events = recording.events
    .slice(start - recording.dropped, b.row + EVENTS_AROUND)
    .filter((each) => each.run === a.run && !each.cleared);
  return new Program(events, before, [a, b], [forA, forB]);
}

class Program {
  children = new Map();
  needs = new Map();
  waiting = [];
  unexplained = [];
  behind = new Map();
  after = new Map();
  asks = new Map();

  constructor(events, before, [a, b], [forA, forB]) {
    Object.assign(this, {
      events,
      a,
      b,
      forB,
      forA: new Set([...forA].filter((each) => !forB.has(each))),
    });
    this.isTaskAgainstLoop = isTaskAgainstLoop(forA, forB);
    this.timedOut = events.filter(
      (each) => each.wake === "deadline" && waitedIn(each) && this.forA.has(each),
    );
    const sleeps = onOneSide(forA, forB).some((each) => each.wake === "deadline");
    const setsTimer = events.some(
      (each) => isTimer(each) && eventThatQueued(each)?.kind === "step",
    );
    this.loopMayStall = !(sleeps || (this.isTaskAgainstLoop && setsTimer));
    this.hasSteps = events.some((each) => each.kind === "step");
    this.before = before?.run === a.run ? before : null;
    this.startTime = (this.before ?? events[0]).ranAt;

    const [start, inside] = [events[0].index, new Set(events)];
    const steps = events
      .filter((each) => each.previous !== null)
      .map((step) => [step.recording.at(step.previous), step]);
    this.knowsLocks = steps.every(([last, step]) => showsItsLock(last, step, inside));
    for (const each of events) this.children.set(each, []);
    for (const each of events.toSorted((one, other) => one.serial - other.serial)) {
      const parents = this.parents(each).filter((one) => inside.has(one));
      for (const parent of parents) this.children.get(parent).push(each);
      const isHeld = isUnexplained(each) && queuedAt(each) > start;
      this.needs.set(each, parents.length + isHeld);
      if (isHeld) this.unexplained.push(each);
      else if (!parents.length) this.waiting.push(each);
    }
    this.unexplained.sort((one, other) => queuedAt(one) - queuedAt(other));
    this.noteWaits(steps.filter(([last, step]) => last && waitedIn(step)));
  }

  isFreeToQueue(unexplained, firstToRun) {
    return queuedAt(unexplained) <= firstToRun;
  }

  takesLock(step) {
    return this.knowsLocks && waitedIn(step) === "lock";
  }

  parents(record) {
    const [parents, waker] = [parentsOf(record), eventThatQueued(record)];
    return !waker || parents.includes(waker) || this.takesLock(record)
      ? parents
      : [...parents, waker];
  }

  noteWaits(waits) {
    const latest = new Map();
    for (const [last, step] of waits.sort((one, other) => one[0].index - other[0].index)) {
      if (this.takesLock(step)) {
        this.asks.set(last, step);
        continue;
      }
      if (waitedIn(step) !== "event") {
        const earlier = latest.get(step.waitedOn);
        if (this.needs.has(earlier)) this.after.set(last, earlier);
        latest.set(step.waitedOn, last);
      }
      const foundFree = waitedIn(step) === "lock" && step.wake === "checkpoint";
      if (foundFree || mayOweAnything(step)) this.behind.set(step, last.index);
    }
  }
}

const onOneSide = (forA, forB) => [...forA.symmetricDifference(forB)];

function ancestorsFrom(record, start) {
  const found = new Set([record]);
  for (const each of found) {
    const waker = waitedIn(each) === "lock" ? null : eventThatQueued(each);
    for (const parent of [waker, ...parentsOf(each)]) {
      if (parent && parent.index >= start) found.add(parent);
    }
  }
  return found;
}

function showsItsLock(last, step, inside) {
  if (waitedIn(step) !== "lock") return !last || inside.has(last) || !last.locksHeld;
  return inside.has(last) && (step.wake === "lock" || step.wake === "checkpoint");
}

function canBeTimed(forA, forB, start) {
  for (const each of onOneSide(forA, forB)) {
    const isNew = queuedAt(each) > start && !isFromOutside(each);
    if (each.scheduler !== null || (isNew && isUnexplained(each))) return false;
    const latest = each.recording.at(each.waitingBy - 1);
    if (eventThatQueued(each)?.isTurn && latest?.kind === "step") return false;
  }
  const isAdrift = [...forA.intersection(forB)].some(wasWokenByLibrary);
  return !(isAdrift && isTaskAgainstLoop(forA, forB));
}

function wasWokenByLibrary(step) {
  return step.wake === "unseen" && step.recording.at(step.index + 1)?.kind !== "main";
}

function isTaskAgainstLoop(forA, forB) {
  const apart = onOneSide(forA, forB);
  const hasStep = apart.some((each) => each.kind === "step");
  return hasStep && apart.some((each) => isCallback(each) || each.isTurn);
}

function isUnexplained(record) {
  if (record.kind === "main") return record.previous === null;
  return record.queuedBy === null || record.wake === "unseen";
}

function queuedAt(record) {
  const isKnown = record.seenQueued || !(isFromOutside(record) || record.isTurn);
  return isKnown ? record.waitingBy : record.index;
}

function continuesPhase(record, before) {
  if (record.kind === "step" || record.kind === "main") return false;
  if (record.phase === "poll" && before.kind === "step") return false;
  return record.iteration === before.iteration && record.phase === before.phase;
}
