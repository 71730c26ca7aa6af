// The twin of `_why/_model_trio.py`, which has the reasons.
import { isFromOutside, isTimer, waitOf } from "./why-history.js";
import { LoopModel, placeAfter } from "./why-model-loop.js";

const RUN_IS_OVER = Symbol();
const delayOf = (record) => record.delay ?? waitOf(record);

export class TrioModel {
  work = 0;
  done = new Set();
  arrived = new Map();
  firstToRun = 0;
  nextUnexplained = 0;
  runnable = [];
  starting = [];
  yielding = [];
  sleepers = []; // The first to wake is last.
  loops = new Map();
  lines = new Map();
  held = new Map();
  timersForB = 0;
  sleepsForB = 0;

  constructor(program, timing) {
    Object.assign(this, { program, timing, random: timing.seed, now: program.startTime });
    this.limit = this.now + timing.stall;
    this.timedOut = [...program.timedOut];
  }

  swaps(budget) {
    try {
      for (const record of this.program.waiting) this.queue(record, record.due);
      while (this.work <= budget && this.pass());
    } catch (error) {
      if (error !== RUN_IS_OVER) throw error;
    }
    return this.done.has(this.program.b);
  }

  run(record) {
    const { program, timedOut, done, now: began } = this;
    done.add(record);
    this.work++;
    if (record === program.a || record === program.b) throw RUN_IS_OVER;
    while (done.has(timedOut[0])) timedOut.shift();
    if (timedOut[0]?.index < record.index) throw RUN_IS_OVER;
    this.countWait(record, -1);
    this.passOnLocks(record);
    for (const child of program.children.get(record)) {
      const repeats = isTimer(child) && child.series !== null && child.series === record.series;
      this.arrive(child, repeats ? began + delayOf(child) : null);
    }
    const { events, unexplained } = program;
    while (done.has(events[this.firstToRun])) this.firstToRun++;
    while (this.nextUnexplained < unexplained.length) {
      const each = unexplained[this.nextUnexplained];
      if (!program.isFreeToQueue(each, events[this.firstToRun].index)) break;
      this.nextUnexplained++;
      this.arrive(each, each.due && Math.max(each.due, this.now + delayOf(each)));
    }
  }

  arrive(record, due = null) {
    const count = (this.arrived.get(record) ?? 0) + 1;
    this.arrived.set(record, count);
    if (count === this.program.needs.get(record) + this.program.takesLock(record))
      this.queue(record, due);
  }

  queue(record, knownDue) {
    const isForA = this.program.forA.has(record);
    if (isFromOutside(record) && isForA) return;
    this.countWait(record, 1);
    if (knownDue === null && isTimer(record)) this.stallLoop(isForA);
    const due = knownDue ?? this.now + delayOf(record);
    if (record.kind === "main") {
      this.loops.set(record.loop, new LoopModel(this, null));
      this.run(record);
      this.loops.get(record.loop).endTurn();
    } else if (record.kind !== "step") this.loopOf(record).add(record, due);
    else if (record.wake === "deadline") {
      const isLater = (each) => (each.due - due || each.record.index - record.index) > 0;
      this.sleepers.splice(this.sleepers.findLastIndex(isLater) + 1, 0, { due, record });
    } else this.wake(record);
  }

  loopOf({ loop }) {
    if (!this.loops.has(loop)) {
      const { before } = this.program;
      const first = before && [0, loop].includes(before.loop) ? placeAfter(before) : null;
      this.loops.set(loop, new LoopModel(this, first));
    }
    return this.loops.get(loop);
  }

  wake(step, isSlow = false) {
    (isSlow ? this.starting : this.runnable).push(step);
  }

  countWait(record, change) {
    if (!this.program.forB.has(record)) return;
    if (isTimer(record)) this.timersForB += change;
    if (record.wake === "deadline") this.sleepsForB += change;
  }

  passOnLocks(step) {
    if (step.task === null) return;
    const listIn = (map, key) => map.get(key) ?? map.set(key, []).get(key);
    const held = listIn(this.held, step.task);
    while (held.length > (step.locksHeld ?? 0)) {
      const line = this.lines.get(held.pop());
      line.shift();
      if (line.length) this.arrive(line[0]);
    }
    const asker = this.program.asks.get(step);
    if (!asker) return;
    held.push(asker.waitedOn);
    if (listIn(this.lines, asker.waitedOn).push(asker) === 1) this.arrive(asker);
  }

  draw(count) {
    this.random = ((this.random + 12345) * 48271) % 2147483647;
    return Math.floor(this.random / 7) % count;
  }

  stall(helps) {
    const { stall: most, seed } = this.timing;
    if (!seed) return helps ? most : 0;
    if (this.draw(6) >= (helps ? 4 : 1)) return 0;
    return Math.min(most, 1000 * (1 + this.draw(most / 1000 + 1)));
  }

  stallLoop(helps) {
    if (!this.program.loopMayStall) return;
    const stall = this.stall(helps);
    this.now += stall;
    this.limit += stall;
  }

  stallBeforeTimers() {
    this.stallLoop(this.timersForB > 0);
  }

  pass() {
    const loops = [...this.loops.values()];
    const isForB = (step) => this.program.forB.has(step);
    const hasSteps = this.runnable.length || this.starting.length || this.yielding.length;
    const isIdle = !hasSteps && !loops.some((loop) => loop.isRunnable || loop.hasJobs());
    if (isIdle && !this.sleep(loops)) return false;
    this.expire(loops);
    let running = loops.filter((loop) => loop.isRunnable);
    let steps = this.runnable.splice(0);
    if (isIdle && running.length && (!this.timing.seed || this.draw(2))) {
      this.yielding = steps.filter((step) => !isForB(step));
      steps = steps.filter(isForB);
    } else if (!running.length) steps = steps.concat(this.yielding.splice(0));
    const going = this.going(steps);
    if (steps.length && !going.length) return false;
    if (going.length < steps.length) {
      running = [];
      const isGoing = new Set(going);
      this.runnable = [...new Set(steps)].filter((each) => !isGoing.has(each));
      this.work += steps.length - going.length;
    } else this.runnable = this.starting.splice(0);
    let place = going.filter(isForB).length;
    if (this.timing.seed && !this.draw(3)) place = this.draw(going.length + 1);
    for (const step of going.slice(0, place)) this.step(step);
    for (const loop of running) {
      this.flush();
      const { callbacks } = loop;
      loop.passes.next();
      if (loop.callbacks > callbacks) this.runnable = this.runnable.concat(this.yielding.splice(0));
    }
    for (const step of going.slice(place)) this.step(step);
    if (!going.length && !running.length) this.flush();
    return true;
  }

  nextDeadline(loops) {
    return Math.min(this.sleepers.at(-1)?.due ?? Infinity, ...loops.map((loop) => loop.wakesAt));
  }

  sleep(loops) {
    const deadline = this.nextDeadline(loops);
    if (deadline === Infinity) return false;
    this.now = Math.max(this.now, deadline);
    this.limit = this.now + this.timing.stall;
    const first = this.sleepers.at(-1);
    if (first) this.now += this.stall(first.due <= this.now && this.program.forA.has(first.record));
    return true;
  }

  expire(loops) {
    this.wakeDue(loops);
    const deadline = this.nextDeadline(loops);
    const isNear = deadline <= this.limit && (this.runnable.length || this.sleepers.length);
    if (!isNear || !this.stall(this.sleepsForB + this.timersForB > 0)) return;
    this.now = deadline;
    this.wakeDue(loops);
  }

  wakeDue(loops) {
    while (this.sleepers.at(-1)?.due <= this.now) this.wake(this.sleepers.pop().record);
    for (const loop of loops) if (loop.wakesAt <= this.now) loop.wake();
  }

  going(steps) {
    const [{ a, forA, forB }, { lag }] = [this.program, this.timing];
    const side = (step) => (forB.has(step) ? 0 : 1 + forA.has(step));
    const going = steps.toSorted(
      (one, other) =>
        side(one) - side(other) || (one === a) - (other === a) || one.index - other.index,
    );
    if (!lag) return going;
    const free = going.filter((step) => this.isFree(step));
    const worst = free.length && side(free[0]) < lag ? side(free[0]) : 2;
    return free.filter((step) => side(step) <= worst || step.isTurn || step.wake === "unseen");
  }

  isFree(step) {
    const { after, behind, events, b } = this.program;
    if (after.has(step) && !this.done.has(after.get(step)) && step !== b) return false;
    return (behind.get(step) ?? 0) <= events[this.firstToRun].index;
  }

  step(step) {
    this.flush();
    if (!this.isFree(step)) throw RUN_IS_OVER;
    this.run(step);
    if (step.isTurn) this.loops.get(step.loop).endTurn();
  }

  flush() {
    for (const loop of [...this.loops.values()]) if (loop.hasJobs()) loop.drain();
  }
}
