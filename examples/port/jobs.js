// A job queue with a limit on concurrency, retries and a deadline. jobs.py is its port.
"use strict";
const { EventEmitter, once } = require("node:events");
const fs = require("node:fs");
const timers = require("node:timers/promises");

class Queue extends EventEmitter {
  constructor(limit) {
    super();
    this.limit = limit;
    this.running = 0;
    this.waiting = [];
  }

  add(name, job) {
    this.waiting.push([name, job]);
    process.nextTick(() => this.fill());
  }

  fill() {
    while (this.running < this.limit && this.waiting.length) {
      this.running += 1;
      this.run(...this.waiting.shift());
    }
    if (!this.running) this.emit("idle");
  }

  async run(name, job) {
    for (const attempt of [1, 2]) {
      this.emit("start", name, attempt);
      try {
        this.emit("done", name, await job(attempt));
        break;
      } catch (error) {
        this.emit("failed", name, error);
      }
    }
    this.running -= 1;
    setImmediate(() => this.fill());
  }
}

async function flaky(attempt) {
  await timers.setImmediate();
  if (attempt === 1) throw new RangeError("unlucky");
  return "second time lucky";
}

function slow() {
  const controller = new AbortController();
  setTimeout(() => controller.abort(), 10);
  return timers.setTimeout(60_000, "too late", { signal: controller.signal });
}

function findTitle() {
  return new Promise((resolve, reject) => {
    fs.readFile(__filename, "utf8", (error, text) => {
      if (error) reject(error);
      else resolve(text.includes("A job queue") ? "found the title" : "no title");
    });
  });
}

async function main() {
  const queue = new Queue(2);
  queue.on("start", (name, attempt) => console.log(`start ${name}, attempt ${attempt}`));
  queue.on("done", (name, value) => console.log(`done ${name}: ${value}`));
  queue.on("failed", (name) => console.log(`failed ${name}`));

  queue.add("flaky", flaky);
  queue.add("quick", () => Promise.resolve(42));
  queueMicrotask(() => console.log("queued"));
  await once(queue, "idle");

  for (const [name, job] of [["slow", slow], ["file", findTitle]]) {
    queue.add(name, job);
    await once(queue, "idle");
  }
  console.log("all done");
}

main();
