// The twin of `_why/_history.py`, which has the reasons.

export const CLOSE_CALL = 5000;

export const wasWaiting = (b, a) => b.waitingBy <= a.index;
export const isTimer = (ticket) => ticket.queue === "timers";
export const isJob = (ticket) => ticket.queue === "ticks" || ticket.queue === "microtasks";
export const issuerOf = (ticket) => ticket.recording.at(ticket.issuer);
const waitOf = (ticket) => (ticket.due === null ? 0 : Math.max(0, ticket.due - ticket.setAt));

export function between(a, b) {
  return a.recording.events.slice(a.row + 1, b.row + 1);
}

const roots = new Map();

export function rootOf(job) {
  const path = [];
  let ticket = job;
  for (
    ;
    !roots.has(ticket) && issuerOf(ticket) && isJob(issuerOf(ticket));
    ticket = issuerOf(ticket)
  ) {
    path.push(ticket);
  }
  const root = roots.get(ticket) ?? ticket;
  for (const each of path) roots.set(each, root);
  return root;
}

export function sourceOf(job) {
  let source = issuerOf(job);
  while (source && isJob(source) && !source.isTurn) source = issuerOf(source);
  return source;
}

function offspringOf(recording, index) {
  const found = new Set([index]);
  for (const ticket of index === null ? [] : recording.events) {
    if (found.has(ticket.issuer)) found.add(ticket.index);
  }
  return found;
}

let search = { heir: null };

export function stepTowards(a, b) {
  if (search.heir !== b) search = { heir: b, index: b.index + 1, leadsTo: new Map([[b.index, b]]) };
  const { leadsTo } = search;
  while (search.index > a.index) {
    const ticket = b.recording.at(--search.index);
    const { index, join, previous, issuer } = ticket;
    if (!leadsTo.has(index) && leadsTo.has(join) && join > index) {
      leadsTo.set(index, b.recording.at(join));
    }
    if (!leadsTo.has(index)) continue;
    if (previous !== null && !leadsTo.has(previous)) leadsTo.set(previous, ticket);
    if (issuer !== null && ticket.wake !== "lock") leadsTo.set(issuer, ticket);
  }
  return leadsTo.get(a.index);
}

export function forebearsSince(a, b) {
  stepTowards(a, b);
  return between(a, b).filter(
    (ticket) => search.leadsTo.has(ticket.index) && !wasWaiting(ticket, a),
  );
}

export function rivalTurn(job, sources = ["step"]) {
  const source = sourceOf(job);
  if (!sources.includes(source?.kind)) return null;
  const offspring = offspringOf(job.recording, source.index);
  return job.recording.events.findLast((turn) => {
    if (Math.abs(turn.ranAt - job.ranAt) > CLOSE_CALL || turn.task === source.task) return false;
    if (!turn.isTurn || turn.kind === "main" || turn.loop !== job.loop) return false;
    const isPast = turn.index < source.index && stepTowards(turn, source);
    return !isPast && !offspring.has(turn.issuer);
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
    const [aboveX, aboveY] = [issuerOf(x), issuerOf(y)];
    if (aboveX === aboveY) break;
    if (aboveX && (!aboveY || aboveX.index > aboveY.index)) x = aboveX;
    else [waits, y] = [waits + waitOf(y), aboveY];
  }
  const byDeadline = isTimer(a) && isTimer(b) && a.due !== null;
  const latest = byDeadline ? Math.max(a.due, lastListMate(a, b) ?? a.due) : a.ranAt;
  return Math.min(x.setAt, y.setAt) + waits + waitOf(y) - latest;
}

export function lastListMate(a, b) {
  const forebears = new Set();
  for (let each = issuerOf(b); each; each = issuerOf(each)) forebears.add(each);
  const { delay, loop, serial } = b;
  const offspring = offspringOf(a.recording, a.issuer);
  let last = null;
  for (const mate of b.recording.tickets) {
    if (mate.delay !== delay || mate.loop !== loop || mate.due === null || mate === b) continue;
    if (mate.index === null && mate.until === null) continue;
    if ((mate.serial > serial && mate.due - a.due > CLOSE_CALL) || forebears.has(mate)) continue;
    if (delay > a.delay && mate.serial > a.serial && offspring.has(mate.issuer)) continue;
    const time = mate.until === null && !mate.cleared ? mate.ranAt : mate.due;
    last = Math.max(last ?? time, time);
  }
  return last === null ? null : Math.min(a.ranAt, last);
}
