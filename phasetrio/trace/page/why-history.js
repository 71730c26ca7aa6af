// The twin of `_why/_history.py`, which has the reasons.
import { sharingOf, waitedIn } from "./why-sharing.js";

export const CLOSE_CALL = 5000;

export const wasWaiting = (b, a) => b.waitingBy <= a.index;
export const isTimer = (record) => record.queue === "timers";
export const isJob = (record) => record.queue === "ticks" || record.queue === "microtasks";
export const eventThatQueued = (record) => record.recording.at(record.queuedBy);
export const waitOf = (record) =>
  record.due === null ? 0 : Math.max(0, record.due - record.setAt);
export const timeToSpare = (step) => (step.timeout === null ? null : step.timeout - step.ranAt);
export const nearlyTimedOut = (step) => (timeToSpare(step) ?? Infinity) <= CLOSE_CALL;
export const isFromOutside = (record) => record.queue === "poll" || record.wake === "outside";
export const isCallback = (record) => !isJob(record) && record.kind !== "step";

export function between(a, b) {
  return a.recording.events.slice(a.row + 1, b.row + 1);
}

export function isContested(step) {
  if (["", "lock"].includes(waitedIn(step))) return waitedIn(step) === "lock";
  return sharingOf(step.recording).contested.has(step.waitedOn);
}

export function providerOf(step) {
  if (step.wake !== "passed" || nearlyTimedOut(step)) return null;
  return sharingOf(step.recording).providers.get(step) ?? null;
}

export function mayOweAnything(step) {
  if (step.wake !== "passed") return step.wake === "checkpoint" && waitedIn(step) === "semaphore";
  const { providers, seenInFull } = sharingOf(step.recording);
  return !providers.has(step) && !seenInFull.has(step.waitedOn);
}

export function sureCause(record) {
  const wasWoken = waitedIn(record) && record.queuedBy !== record.previous;
  return wasWoken && (isContested(record) || nearlyTimedOut(record)) ? null : record.queuedBy;
}

export const sureParent = (record) => record.recording.at(sureCause(record));

const joins = new Map();

export function parentsOf(record) {
  const { recording } = record;
  if (!joins.has(recording)) {
    const inBlocks = recording.events.filter((each) => each.join > each.index);
    joins.set(
      recording,
      Map.groupBy(inBlocks, (each) => each.join),
    );
  }
  const direct = [sureParent(record), recording.at(record.previous), providerOf(record)];
  const joined = joins.get(recording).get(record.index) ?? [];
  return [...new Set(direct.concat(joined).filter(Boolean))];
}

export function hasOneCause(record) {
  if (record.previous === null) return true;
  if (!["", "event"].includes(waitedIn(record))) return false;
  const cause = eventThatQueued(record);
  if (!cause || record.wake === "passed" || record.wake === "unseen") return false;
  return parentsOf(record).every((each) => each === cause || stepTowards(each, cause));
}

const roots = new Map();

export function rootOf(job) {
  const path = [];
  let record = job;
  while (!roots.has(record)) {
    const cause = eventThatQueued(record);
    if (!cause || !isJob(cause) || !hasOneCause(record)) break;
    path.push(record);
    record = cause;
  }
  const root = roots.get(record) ?? record;
  for (const each of path) roots.set(each, root);
  return root;
}

export function sourceOf(job) {
  let source = eventThatQueued(job);
  while (source && isJob(source) && !source.isTurn) source = eventThatQueued(source);
  return source;
}

export function descendantsOf(recording, index) {
  const found = new Set([index]);
  for (const record of index === null ? [] : recording.events) {
    if (found.has(record.queuedBy)) found.add(record.index);
  }
  return found;
}

let search = { target: null };

export function stepTowards(a, b) {
  if (search.target !== b)
    search = { target: b, index: b.index + 1, leadsTo: new Map([[b.index, b]]) };
  const { leadsTo } = search;
  while (search.index > a.index) {
    const record = b.recording.at(--search.index);
    const { index, join, previous } = record;
    if (!leadsTo.has(index) && leadsTo.has(join) && join > index) {
      leadsTo.set(index, b.recording.at(join));
    }
    if (!leadsTo.has(index)) continue;
    if (previous !== null && !leadsTo.has(previous)) leadsTo.set(previous, record);
    const [provider, cause] = [providerOf(record), sureCause(record)];
    if (provider && !leadsTo.has(provider.index)) leadsTo.set(provider.index, record);
    if (cause !== null) leadsTo.set(cause, record);
  }
  return leadsTo.get(a.index);
}

export function ancestorsSince(a, b) {
  stepTowards(a, b);
  return between(a, b).filter(
    (record) => search.leadsTo.has(record.index) && !wasWaiting(record, a),
  );
}

export function competingTurns(job, source) {
  const descendants = descendantsOf(job.recording, source.index);
  return job.recording.events.filter((turn) => {
    if (!turn.isTurn || turn.kind === "main" || turn.loop !== job.loop) return false;
    if (turn.task === source.task || descendants.has(turn.queuedBy)) return false;
    return turn.index > source.index || !stepTowards(turn, source);
  });
}

export function areApart(a, b, group) {
  const groups = a.recording.columns[group].subarray(0, a.recording.count);
  return groups.lastIndexOf(a[group]) < groups.indexOf(b[group]);
}
