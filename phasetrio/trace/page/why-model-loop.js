// The twin of `_why/_model_loop.py`, which has the reasons.
import { trace } from "./run.js";
import { isJob, isTimer } from "./why-history.js";

const LOOP_PHASES = trace.phases.filter((phase) => phase !== "main");
const KEEP_POLL_AWAKE = ["pending", "idle", "check", "close"];

export class LoopModel {
  queues = Object.fromEntries(["ticks", "microtasks", ...LOOP_PHASES].map((name) => [name, []]));
  lists = new Map();
  expiries = new Map();
  alarm = Infinity;
  nextExpiry = Infinity;
  startup = 0;
  lastReading = 0;
  inMicrotasks = false;
  waitsForDrain = false;
  turn = null;
  isRunnable = true;
  wakesAt = Infinity;
  callbacks = 0;

  constructor(trio, first) {
    this.trio = trio;
    this.phase = first === null ? "main" : "poll";
    this.phasesWithTasks = new Set(first === null ? [] : LOOP_PHASES);
    this.passes = this.run(first);
  }

  add(record, due) {
    if (!isTimer(record)) {
      this.queues[record.queue].push(record);
      if (!isJob(record)) this.wake();
      return;
    }
    this.startup = Math.max(this.startup, record.startup ?? 0);
    if ([null, record.serial].includes(record.series)) this.lastReading = this.trio.now;
    if (!this.lists.has(record.delay)) {
      if (due < this.nextExpiry) {
        this.alarm = this.nextExpiry = due;
        this.wake();
      }
      this.lists.set(record.delay, []);
      this.expiries.set(record.delay, due);
    }
    this.lists.get(record.delay).push({ due, record });
  }

  wake() {
    if (!this.waitsForDrain) [this.isRunnable, this.wakesAt] = [true, Infinity];
  }

  hasJobs() {
    return !this.turn && this.queues.ticks.length + this.queues.microtasks.length > 0;
  }

  drain() {
    const { ticks, microtasks } = this.queues;
    while (this.hasJobs()) {
      this.inMicrotasks = microtasks.length > 0 && (this.inMicrotasks || !ticks.length);
      const job = (this.inMicrotasks ? microtasks : ticks).shift();
      if (job.isTurn) {
        const isSlow = job.kind === "task" && !this.phasesWithTasks.has(this.phase);
        if (isSlow) this.phasesWithTasks.add(this.phase);
        this.turn = job;
        this.trio.wake(job, isSlow);
      } else this.trio.run(job);
    }
    if (this.turn) return;
    this.inMicrotasks = false;
    if (this.waitsForDrain) [this.waitsForDrain, this.isRunnable] = [false, true];
  }

  endTurn() {
    this.turn = null;
    if (!this.hasJobs() || this.queues.microtasks[0]?.isTurn) this.drain();
    else if (this.phase === "main") [this.waitsForDrain, this.isRunnable] = [false, true];
  }

  *run(first) {
    if (first === null) {
      yield* this.finishDrain();
      yield* this.startUp();
    }
    for (let place = first ?? 0; ; place++) {
      const phase = LOOP_PHASES[place % LOOP_PHASES.length];
      if (!this.hasWork(phase)) continue;
      this.phase = phase;
      let batch = phase === "timers" ? this.dueTimers() : this.take(phase);
      yield;
      this.phasesWithTasks.add(phase);
      if (phase === "check") yield;
      if (phase === "poll") {
        batch = batch.concat(this.take(phase));
        while (!batch.length && this.maySleep() && this.alarm > this.trio.now) {
          yield* this.sleep(this.alarm);
          batch = this.take(phase);
        }
      }
      for (const callback of batch) {
        yield* this.finishDrain();
        if (!callback) continue;
        this.callbacks++;
        this.trio.run(callback);
      }
      yield* this.finishDrain();
    }
  }

  *startUp() {
    const limit = this.trio.now + this.startup;
    const dues = [...this.lists.values()].flat().map((timer) => timer.due);
    const until = dues.reduce((last, due) => (due <= limit ? Math.max(last, due) : last), 0);
    if (until > this.trio.now) yield;
    while (until > this.trio.now) yield* this.sleep(until);
  }

  hasWork(phase) {
    if (phase === "timers" && this.lists.size) {
      this.trio.stallBeforeTimers();
      return this.alarm <= this.trio.now;
    }
    return this.queues[phase].length > 0 || (phase === "poll" && this.maySleep());
  }

  take(phase) {
    return this.queues[phase].splice(0);
  }

  maySleep() {
    return KEEP_POLL_AWAKE.every((phase) => !this.queues[phase].length);
  }

  firstExpiry() {
    return Math.min(...this.expiries.values());
  }

  *dueTimers() {
    const { now } = this.trio;
    [this.lastReading, this.nextExpiry] = [now, Infinity];
    for (let first = this.firstExpiry(); first <= now; first = this.firstExpiry()) {
      const [delay] = [...this.expiries].find(([, expiry]) => expiry === first);
      const waiting = this.lists.get(delay);
      yield null;
      for (; waiting[0]?.due <= now; waiting.shift()) yield waiting[0].record;
      this.expiries.delete(delay);
      if (waiting.length) this.expiries.set(delay, waiting[0].due);
      else this.lists.delete(delay);
    }
    this.alarm = this.nextExpiry = this.firstExpiry();
    if (this.alarm <= this.lastReading) this.alarm = this.lastReading + 1000;
  }

  *sleep(until) {
    [this.isRunnable, this.wakesAt] = [false, until];
    yield;
  }

  *finishDrain() {
    for (this.drain(); this.turn; this.drain()) {
      [this.waitsForDrain, this.isRunnable] = [true, false];
      yield;
    }
  }
}

export function placeAfter({ phase, kind }) {
  return phase === "main" ? null : LOOP_PHASES.indexOf(phase) + (kind !== "step");
}
