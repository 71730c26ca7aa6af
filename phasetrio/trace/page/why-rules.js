// The twin of `_why/_rules.py`, which has the reasons.
import { trace } from "./run.js";
import {
  areApart,
  between,
  CLOSE_CALL,
  competingTurn,
  eventThatQueued,
  isJob,
  isTimer,
  lastInSameList,
  rootOf,
  sourceOf,
  stepTowards,
  wasWaiting,
} from "./why-history.js";

export const { rule: RULES, race: RACES, doubt: DOUBTS, frame: FRAMES } = trace.sentences;
const REASONS = { ...RULES, ...RACES, ...DOUBTS };

export const fill = (template, words) => template.replace(/\{(\w+)\}/g, (_, key) => words[key]);
export const span = (micros) =>
  `${Number((Math.floor((micros + 5) / 10) / 100).toPrecision(10))} ms`;
const rank = (phase) => trace.phases.indexOf(phase);
const isDescriptor = (record) => record.kind === "watcher" || record.kind === "io";
const world = (record) => {
  if (record.kind === "signal") return "its signal has come";
  return isDescriptor(record) ? "its descriptor is ready" : "another thread is done";
};
const toGo = (a, b) => (b.due === null ? 0 : b.due - a.ranAt);

export function find(key, a, b, words = {}, restsOn = null) {
  const phases = { first: a.phase, second: b.phase, queued_in: a.queuedPhase };
  const all = { ...words, ...phases, a: a.index, b: b.index, queue: a.queue };
  return { key, reason: fill(REASONS[key], all), restsOn, margin: null };
}

export function compare(a, b) {
  const child = stepTowards(a, b);
  if (child) return descent(a, child, b);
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
  if (isJob(a)) return givenQueueOrder(find("drained", a, b), rootOf(a), b);
  if (isJob(b)) return find("unheld", a, b);
  return callbacks(a, b);
}

function descent(a, child, b) {
  if (a.series !== null && a.series === b.series) return find("same_handle", a, b);
  if (a.task !== null && a.task === b.task && (a.kind === "step" || b.kind === "step")) {
    return find("same_task", a, b);
  }
  const name = child.label;
  if (child.queuedBy === a.index && child.kind !== "step") {
    return find("scheduled", a, b, { via: child === b ? "" : `, by way of ${name}` });
  }
  if (child.previous === a.index) {
    return find(child === b ? "same_task" : "went_on", a, b, { child: name });
  }
  if (child.queuedBy === a.index) {
    const whom = child === b ? "it" : `${name}, which led to it`;
    return find(child.wake === "start" ? "started" : "woke", a, b, { whom });
  }
  return find("joined", a, b, { child: child === b ? `#${b.index}` : name });
}

function queuedLater(a, b) {
  let ancestor = b;
  while (!wasWaiting(ancestor, a)) {
    const cause = eventThatQueued(ancestor);
    if (ancestor.wake === "lock" && cause && cause.task === a.task) {
      const [asked, then] = [ancestor.rival, ancestor.previous].map((each) => a.recording.at(each));
      if (asked && then && asked.index < then.index) {
        return find("lock", a, b, { child: ancestor.label }, [asked, then]);
      }
    }
    if (ancestor.wake === "lock" || !cause || cause.index <= a.index) break;
    ancestor = cause;
  }
  if (ancestor !== b) {
    const direct = isTimer(a) && isTimer(b) ? timers(a, b) : null;
    if (direct && direct.key in RULES && !direct.restsOn) return direct;
    return find("waited_for", a, b, { child: ancestor.label }, [a, ancestor]);
  }
  if (isJob(a) && fromOneTask(a, b)) return find("flushed", a, b);
  if (b.kind !== "step") return find("unrecorded", a, b);
  return find(b.wake === "lock" ? "other_lock" : "unseen_waker", a, b, { child: `#${b.index}` });
}

function jobBeforeStep(a, b) {
  const source = sourceOf(a);
  if (!source) return find("dropped_cause", a, b);
  if (between(source, a).some((each) => each.task)) return find("drain_waited", a, b);
  const turn = competingTurn(a, ["step", "task", "await"]);
  if (turn) return find("drain_may_wait", a, b, { child: turn.label });
  return find("drain_first", a, b, {}, [source, b]);
}

function withStep(a, b) {
  if (a.wake === "outside") return find("outside", a, b, { which: a.index, when: "later" });
  if (b.wake === "outside") return find("outside", a, b, { which: b.index, when: "sooner" });
  if (toGo(a, b) > CLOSE_CALL) return find("moved_deadline", a, b, { gap: span(toGo(a, b)) });
  const sleeper = [b, a].find((each) => each.wake === "deadline");
  if (sleeper) return find("deadline", a, b, { which: sleeper.index });
  const isClear = a.wake !== "unseen" && a.wake !== "lock";
  if (b.kind === "immediate" && b.seenQueued && a.serial < b.serial && isClear) {
    return givenQueueOrder(find("runnable_first", a, b), a, b);
  }
  return find(a.kind === b.kind ? "tasks" : "unheld", a, b);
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
  const [x, y] = [eventThatQueued(a), eventThatQueued(b)];
  if (x && wasWaiting(b, x)) return { ...rule, restsOn: [x, b] };
  if (a.queuedBy !== null && a.queuedBy === b.queuedBy) return rule;
  if (x && y) return { ...rule, restsOn: x.index < y.index ? [x, y] : [y, x] };
  const { reason } = rule;
  if ((a.queuedBy !== null && !x) || (b.queuedBy !== null && !y)) {
    return find("dropped", a, b, { reason });
  }
  const roots = [rootOf(a), rootOf(b)];
  const unknown = roots.some((each) => each.scheduler === null && each.queuedBy === null);
  const byTasks = roots.filter((each) => each.scheduler !== null).length;
  if (unknown || !byTasks || x?.kind === "main" || fromOneTask(a, b)) return rule;
  return find(byTasks === 2 ? "by_tasks" : "by_task_and_callback", a, b, { reason });
}

function jobs(a, b) {
  if (!b.seenQueued) return find("awaited_drain", a, b);
  const unlike = a.queue === "ticks" ? "ticks_first" : "microtasks_finish";
  const rule = find(a.queue === b.queue ? "job_order" : unlike, a, b);
  const turn = rule.key !== "job_order" && competingTurn(a);
  if (turn) return find("drain_may_wait", a, b, { child: turn.label });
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
    if (a.awaitedAtStartup && a.iteration === 1 && !isFromATask(a)) {
      return givenQueueOrder(find("startup", a, b), a, b);
    }
    return find(second === "poll" ? "sooner" : "happened_due", a, b, { world: world(b) });
  }
  if (first === second) return givenQueueOrder(find("phase_fifo", a, b), a, b);
  const inTime = b.queuedPhase !== "main" && rank(b.queuedPhase) < rank(second);
  const earliest = b.queuedIteration + (inTime ? 0 : 1);
  const tooLate = b.seenQueued && (a.iteration - earliest || rank(first) - rank(second)) < 0;
  if (tooLate || (second !== "timers" && second !== "poll")) {
    const rule = find(rank(first) < rank(second) ? "phase_order" : "phase_round", a, b);
    if (isFromATask(a) || isFromATask(b)) {
      return find("phase_by_chance", a, b, { reason: rule.reason });
    }
    const [x, y] = [eventThatQueued(rootOf(a)), eventThatQueued(rootOf(b))];
    if (isTimer(b) && x && y && isTimer(x) && y.index < x.index) {
      return find("split_phase", a, b, { x: x.index, y: y.index });
    }
    return givenQueueOrder(rule, a, b);
  }
  if (second === "poll") return find("sooner", a, b, { world: world(b) });
  const key = toGo(a, b) > CLOSE_CALL ? "moved_deadline" : "nearly_due";
  return find(key, a, b, { gap: span(toGo(a, b)) });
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
  if (a.seenQueued && a.serial < b.serial && a.delay < b.delay) {
    const other = lastInSameList(a, b);
    const margin = other === null ? null : a.setAt + b.delay - other;
    if (margin === null || margin > CLOSE_CALL) {
      return givenQueueOrder({ ...find("shorter", a, b), margin }, a, b);
    }
  }
  const gap = b.due - a.due;
  if (gap > CLOSE_CALL) return find("moved_deadline", a, b, { gap: span(gap) });
  return find(gap < 0 ? "whole_list" : "close_deadlines", a, b, { gap: span(Math.abs(gap)) });
}
