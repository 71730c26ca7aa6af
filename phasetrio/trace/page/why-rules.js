// The twin of `_why/_rules.py`, which has the reasons.
import { find, RULES, span } from "./why-findings.js";
import {
  areApart,
  between,
  CLOSE_CALL,
  eventThatQueued,
  hasOneCause,
  isCallback,
  isContested,
  isJob,
  isTimer,
  nearlyTimedOut,
  parentsOf,
  providerOf,
  rootOf,
  sourceOf,
  stepTowards,
  sureCause,
  sureParent,
  wasWaiting,
} from "./why-history.js";
import { closestTurn, marginAgainstList, marginOfTimeouts } from "./why-margins.js";
import { isFirstAtStartup, phasesApart, rank } from "./why-phases.js";
import { waitedIn } from "./why-sharing.js";

const isDescriptor = (record) => record.kind === "watcher" || record.kind === "io";
const world = (record) => {
  if (record.kind === "signal") return "its signal has come";
  return isDescriptor(record) ? "its descriptor is ready" : "another thread is done";
};
const toGo = (a, b) => (b.due === null ? 0 : b.due - a.ranAt);

export function compare(a, b) {
  const child = stepTowards(a, b);
  if (child) {
    const rule = descent(a, child, b);
    return rule.key === "same_task" ? rule : { ...rule, margin: marginOfTimeouts(a, b) };
  }
  if (a.run !== b.run) {
    if (a.thread === b.thread) return find("runs_in_turn", a, b);
    return find(areApart(a, b, "run") ? "runs_apart" : "threads", a, b);
  }
  if (a.loop && b.loop && a.loop !== b.loop) {
    return find(areApart(a, b, "loop") ? "loops_apart" : "loops", a, b);
  }
  if (a.kind === "main" && b.loop) return find("main", a, b);
  if (isJob(a) && !a.isTurn && b.kind === "step") return jobBeforeStep(a, b);
  if (!wasWaiting(b, a)) return queuedLater(a, b);
  if (a.kind === "step" || b.kind === "step") return withStep(a, b);
  if (isJob(a) && isJob(b)) return jobs(a, b);
  if (isJob(a)) return drained(a, b);
  if (isJob(b)) return find("unheld", a, b);
  return callbacks(a, b);
}

export function* otherReasons(a, b) {
  if (a.run !== b.run || b.queuedBy === null) return;
  if (a.loop && a.loop === b.loop && isCallback(b)) yield* loopReasons(a, b);
  const starter = a.wake === "start" ? eventThatQueued(a) : null;
  if (starter?.kind === "main" && starter.loop === b.loop && isCallback(b)) {
    yield find("started_by_main", a, b);
  }
  if (a.kind === "step" && wasRunnable(a, b))
    yield givenQueueOrder(find("runnable_first", a, b), a, b);
  for (const parent of parentsOf(b)) if (parent.index > a.index) yield waitedFor(a, parent, b);
}

function* loopReasons(a, b) {
  if (isJob(a)) yield drained(a, b);
  else if (isTimer(a) && isTimer(b)) {
    yield timers(a, b);
    yield* longerInAll(a, b);
  } else if (a.phase !== "timers" && a.phase !== "poll") {
    if (a.phase === b.phase && a.serial < b.serial)
      yield givenQueueOrder(find("phase_fifo", a, b), a, b);
    for (const [x, y] of phasesApart(a, b)) {
      yield find("fewer_phases", a, b, { x: x.index }, x === y ? null : [x, y]);
    }
  }
}

function descent(a, child, b) {
  if (a.series !== null && a.series === b.series) return find("same_handle", a, b);
  if (a.task !== null && a.task === b.task && (a.kind === "step" || b.kind === "step")) {
    return find("same_task", a, b);
  }
  const name = child.label;
  const isCause = sureCause(child) === a.index;
  if (isCause && child.kind !== "step") {
    return find("scheduled", a, b, { via: child === b ? "" : `, by way of ${name}` });
  }
  if (child.previous === a.index) {
    return find(child === b ? "same_task" : "went_on", a, b, { child: name });
  }
  if (isCause) {
    const whom = child === b ? "it" : `${name}, which led to it`;
    return find(child.wake === "start" ? "started" : "woke", a, b, { whom });
  }
  const key = providerOf(child) === a ? "provided" : "joined";
  return find(key, a, b, { child: child === b ? `#${b.index}` : name });
}

function waitedFor(a, ancestor, b) {
  const rule = find("waited_for", a, b, { child: ancestor.label }, [a, ancestor]);
  return { ...rule, margin: marginOfTimeouts(ancestor, b) };
}

function queuedLater(a, b) {
  let ancestor = b;
  while (!wasWaiting(ancestor, a)) {
    const held = heldLock(a, ancestor);
    if (held) return find("lock", a, b, { child: ancestor.label }, held);
    const cause = sureParent(ancestor);
    if (!cause || cause.index <= a.index) break;
    ancestor = cause;
  }
  if (ancestor !== b) {
    const direct = isTimer(a) && isTimer(b) ? timers(a, b) : null;
    if (direct && direct.key in RULES && !direct.restsOn) return direct;
    return waitedFor(a, ancestor, b);
  }
  if (isJob(a) && fromOneTask(a, b)) return find("flushed", a, b);
  if (b.kind !== "step") return find("unrecorded", a, b);
  const key = isContested(b) ? "contested" : "unseen_waker";
  return find(nearlyTimedOut(b) ? "timeout" : key, a, b, { child: `#${b.index}` });
}

function heldLock(a, step) {
  const [releaser, { recording }] = [eventThatQueued(step), step];
  if (step.wake !== "lock" || waitedIn(step) !== "lock" || !releaser) return null;
  if (releaser.task !== a.task || releaser.index < a.index || step.timeout !== null) return null;
  let got = releaser;
  while (got.waitedOn !== step.waitedOn && recording.at(got.previous))
    got = recording.at(got.previous);
  const [asked, then] = [recording.at(got.previous), recording.at(step.previous)];
  return asked && then && asked.index < then.index ? [asked, then] : null;
}

function drained(a, b) {
  const [rule, root] = [find("drained", a, b), rootOf(a)];
  const source = eventThatQueued(root);
  if (!source || !hasOneCause(root)) return givenQueueOrder(rule, root, b);
  return b.queuedBy === root.queuedBy ? rule : { ...rule, restsOn: [source, b] };
}

function jobBeforeStep(a, b) {
  const source = sourceOf(a);
  if (!source) return find("dropped_cause", a, b);
  if (between(source, a).some((each) => each.task)) return find("drain_waited", a, b);
  const rule = find("drain_first", a, b, {}, [source, b]);
  return isCallback(source) ? rule : unlessDrainWaits(rule, a, b);
}

function unlessDrainWaits(rule, a, b) {
  const closest = closestTurn(a, sourceOf(a));
  if (!closest) return rule;
  if (closest.stall > CLOSE_CALL) return { ...rule, margin: closest.stall };
  return find("drain_may_wait", a, b, { child: closest.turn.label });
}

function withStep(a, b) {
  if (a.wake === "outside") return find("outside", a, b, { which: a.index, when: "later" });
  if (b.wake === "outside") return find("outside", a, b, { which: b.index, when: "sooner" });
  if (toGo(a, b) > CLOSE_CALL) return find("moved_deadline", a, b, { gap: span(toGo(a, b)) });
  const sleeper = [b, a].find((each) => each.wake === "deadline");
  if (sleeper) return find("deadline", a, b, { which: sleeper.index });
  if (wasRunnable(a, b)) return givenQueueOrder(find("runnable_first", a, b), a, b);
  return find(a.kind === b.kind ? "tasks" : "unheld", a, b);
}

function wasRunnable(a, b) {
  const isReady = ["start", "checkpoint", "event"].includes(a.wake);
  return isReady && b.kind === "immediate" && b.seenQueued && a.serial < b.serial;
}

function fromOneTask(a, b) {
  const task = rootOf(a).scheduler;
  return task !== null && task === rootOf(b).scheduler;
}

function isFromATask(record) {
  const root = rootOf(record);
  return root.scheduler !== null || eventThatQueued(root)?.kind === "step";
}

function givenQueueOrder(rule, a, b) {
  const { reason } = rule;
  if (!hasOneCause(a)) return find("two_causes", a, b, { reason });
  const [x, y] = [eventThatQueued(a), eventThatQueued(b)];
  if (a.queuedBy !== null && a.queuedBy === b.queuedBy) return rule;
  if (x && y) return x.index < y.index ? { ...rule, restsOn: [x, y] } : find("no_swap", a, b);
  if ((a.queuedBy !== null && !x) || (b.queuedBy !== null && !y)) {
    return find("dropped", a, b, { reason });
  }
  const roots = [rootOf(a), rootOf(b)];
  const unknown = roots.some((each) => each.scheduler === null && each.queuedBy === null);
  const byTasks = roots.filter((each) => each.scheduler !== null).length;
  const inTurn = x?.kind === "main" || fromOneTask(a, b);
  if (unknown || !byTasks || (inTurn && a.serial < b.serial)) return rule;
  return find(byTasks === 2 && !inTurn ? "by_tasks" : "by_task", a, b, { reason });
}

function jobs(a, b) {
  if (!b.seenQueued) return find("awaited_drain", a, b);
  const unlike = a.queue === "ticks" ? "ticks_first" : "microtasks_finish";
  let rule = find(a.queue === b.queue ? "job_order" : unlike, a, b);
  if (a.queue !== b.queue && sourceOf(a)?.kind === "step") rule = unlessDrainWaits(rule, a, b);
  if (!(rule.key in RULES)) return rule;
  const [x, y] = [rootOf(a), rootOf(b)];
  if (x === y || (x.queuedBy !== null && x.queuedBy === y.queuedBy)) return rule;
  if (x.scheduler !== null && x.scheduler === y.scheduler) return rule;
  if (!isFromATask(a) && !isFromATask(b)) return rule;
  return a.serial > b.serial ? find("unheld", a, b) : givenQueueOrder(rule, a, b);
}

function callbacks(a, b) {
  const [first, second] = [a.phase, b.phase];
  if (first === "poll") return fromPoll(a, b);
  if (first === "timers" && second === "timers") return timers(a, b);
  if (first === "timers") {
    if (isFirstAtStartup(a)) return find("startup", a, b);
    return find(second === "poll" ? "sooner" : "happened_due", a, b, { world: world(b) });
  }
  if (first === second) return givenQueueOrder(find("phase_fifo", a, b), a, b);
  const inPhases = rank(first) < rank(second) ? "phase_order" : "phase_round";
  const [apart] = phasesApart(a, b);
  if (apart) {
    const [x, y] = apart;
    const isPlain = inPhases === "phase_order" || a.queuedPhase === b.queuedPhase;
    return find(isPlain ? inPhases : "fewer_phases", a, b, { x: x.index }, x === y ? null : apart);
  }
  const inTime = b.queuedPhase !== "main" && rank(b.queuedPhase) < rank(second);
  const earliest = b.queuedIteration + (inTime ? 0 : 1);
  const tooLate = b.seenQueued && (a.iteration - earliest || rank(first) - rank(second)) < 0;
  if (tooLate || (second !== "timers" && second !== "poll")) {
    return phasesByChance(find(inPhases, a, b), a, b);
  }
  if (second === "poll") return find("sooner", a, b, { world: world(b) });
  const key = toGo(a, b) > CLOSE_CALL ? "moved_deadline" : "nearly_due";
  return find(key, a, b, { gap: span(toGo(a, b)) });
}

function phasesByChance({ reason }, a, b) {
  if (isFromATask(a) || isFromATask(b)) return find("phase_by_chance", a, b, { reason });
  const [x, y] = [eventThatQueued(rootOf(a)), eventThatQueued(rootOf(b))];
  if (!x || !y) return find("dropped", a, b, { reason });
  if (isTimer(b) && isTimer(x) && y.index < x.index) {
    return find("split_phase", a, b, { x: x.index, y: y.index });
  }
  return find("iteration_by_chance", a, b, { reason });
}

function fromPoll(a, b) {
  let key = "later";
  if (toGo(a, b) > 0) key = "later_than_timer";
  else if (a.iteration === b.iteration && b.phase !== "poll") key = "later_than_phase";
  else if (a.iteration === b.iteration && isDescriptor(b)) key = "one_poll";
  return find(key, a, b, { world: world(a), gap: span(toGo(a, b)) });
}

function timers(a, b) {
  if (a.delay === b.delay)
    return givenQueueOrder(find("one_list", a, b, { delay: span(a.delay) }), a, b);
  const shorter = a.delay < b.delay && dueFirst("shorter", a, b, b);
  if (shorter) return shorter;
  const gap = b.due - a.due;
  if (gap > CLOSE_CALL) return find("moved_deadline", a, b, { gap: span(gap) });
  return find(gap < 0 ? "whole_list" : "close_deadlines", a, b, { gap: span(Math.abs(gap)) });
}

function* longerInAll(a, b) {
  let total = b.delay;
  for (let via = eventThatQueued(b); via && via.serial > a.serial; via = sureParent(via)) {
    total += via.delay ?? 0;
    if (total <= a.delay) continue;
    const rule = via.delay && dueFirst("shorter_than_chain", a, via, b);
    if (rule) yield rule;
    return;
  }
}

function dueFirst(key, a, via, b) {
  if (!a.seenQueued || a.serial > via.serial) return null;
  if (![null, via.serial].includes(via.series) && a.queuedBy === via.queuedBy) return null;
  const margin = marginAgainstList(a, b);
  if (margin !== null && margin <= CLOSE_CALL) return null;
  return givenQueueOrder({ ...find(key, a, b, { child: via.label }), margin }, a, via);
}
