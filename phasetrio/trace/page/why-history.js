// The twin of `_why/_history.py`, which has the reasons.

export const CLOSE_CALL = 5000;

export const wasWaiting = (b, a) => b.waitingBy <= a.index;
export const isTimer = (record) => record.queue === "timers";
export const isJob = (record) => record.queue === "ticks" || record.queue === "microtasks";
export const eventThatQueued = (record) => record.recording.at(record.queuedBy);
const waitOf = (record) => (record.due === null ? 0 : Math.max(0, record.due - record.setAt));

export function between(a, b) {
  return a.recording.events.slice(a.row + 1, b.row + 1);
}

const roots = new Map();

export function rootOf(job) {
  const path = [];
  let record = job;
  for (
    ;
    !roots.has(record) && eventThatQueued(record) && isJob(eventThatQueued(record));
    record = eventThatQueued(record)
  ) {
    path.push(record);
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

function descendantsOf(recording, index) {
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
    const { index, join, previous, queuedBy } = record;
    if (!leadsTo.has(index) && leadsTo.has(join) && join > index) {
      leadsTo.set(index, b.recording.at(join));
    }
    if (!leadsTo.has(index)) continue;
    if (previous !== null && !leadsTo.has(previous)) leadsTo.set(previous, record);
    if (queuedBy !== null && record.wake !== "lock") leadsTo.set(queuedBy, record);
  }
  return leadsTo.get(a.index);
}

export function ancestorsSince(a, b) {
  stepTowards(a, b);
  return between(a, b).filter(
    (record) => search.leadsTo.has(record.index) && !wasWaiting(record, a),
  );
}

export function competingTurn(job, sources = ["step"]) {
  const source = sourceOf(job);
  if (!sources.includes(source?.kind)) return null;
  const descendants = descendantsOf(job.recording, source.index);
  return job.recording.events.findLast((turn) => {
    if (Math.abs(turn.ranAt - job.ranAt) > CLOSE_CALL || turn.task === source.task) return false;
    if (!turn.isTurn || turn.kind === "main" || turn.loop !== job.loop) return false;
    const isPast = turn.index < source.index && stepTowards(turn, source);
    return !isPast && !descendants.has(turn.queuedBy);
  });
}

export function areApart(a, b, group) {
  const groups = a.recording.columns[group].subarray(0, a.recording.count);
  return groups.lastIndexOf(a[group]) < groups.indexOf(b[group]);
}

export function marginOf(a, b) {
  let [x, y, waits] = [a, b, 0];
  for (;;) {
    if (x.queue === "poll" || x.wake === "outside") return null;
    if (x.wake === "lock" || y.wake === "lock") return null;
    const [aboveX, aboveY] = [eventThatQueued(x), eventThatQueued(y)];
    if (aboveX === aboveY) break;
    if (aboveX && (!aboveY || aboveX.index > aboveY.index)) x = aboveX;
    else [waits, y] = [waits + waitOf(y), aboveY];
  }
  const byDeadline = isTimer(a) && isTimer(b) && a.due !== null;
  const latest = byDeadline ? Math.max(a.due, lastInSameList(a, b) ?? a.due) : a.ranAt;
  return Math.min(x.setAt, y.setAt) + waits + waitOf(y) - latest;
}

export function lastInSameList(a, b) {
  const ancestors = new Set();
  for (let each = eventThatQueued(b); each; each = eventThatQueued(each)) ancestors.add(each);
  const { delay, loop, serial } = b;
  const descendants = descendantsOf(a.recording, a.queuedBy);
  let last = null;
  for (const other of b.recording.records) {
    if (other.delay !== delay || other.loop !== loop || other.due === null || other === b) continue;
    if (other.index === null && other.until === null) continue;
    if ((other.serial > serial && other.due - a.due > CLOSE_CALL) || ancestors.has(other)) continue;
    if (delay > a.delay && other.serial > a.serial && descendants.has(other.queuedBy)) continue;
    const time = other.until === null && !other.cleared ? other.ranAt : other.due;
    last = Math.max(last ?? time, time);
  }
  return last === null ? null : Math.min(a.ranAt, last);
}
