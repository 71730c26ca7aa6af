// Runs the programs that test_same_as_node.py sends, and prints what each one logged.
const events = require("events");
const fs = require("fs").promises;

const turn = () => new Promise(setImmediate);

async function waits([high, low, ...steps]) {
  const [log, onces] = [[], []];
  const emitter = new events.EventEmitter().setMaxListeners(0).on("error", () => {});
  const controller = new AbortController();
  const { signal } = controller;
  events.setMaxListeners(0, signal);
  // After the end, Node 24 never resumes.
  const subscribed = () => emitter.listenerCount("end") > 0;
  emitter.pause = () => log.push("pause");
  emitter.resume = () => subscribed() && log.push("resume");
  const options = { signal, close: ["end"], highWaterMark: high, lowWaterMark: low };
  const stream = events.on(emitter, "x", options);
  const note = (into, n, promise, get) =>
    promise.then((value) => into.push([n, get(value)]), (error) => into.push([n, error.name]));
  for (const [n, step] of steps.entries()) {
    if (step === "read") note(log, n, stream.next(), ({ done, value }) => (done ? "end" : value));
    else if (step === "once") note(onces, n, events.once(emitter, "x", { signal }), (args) => args);
    else if (step === "error") emitter.emit("error", new TypeError());
    else if (step === "abort") controller.abort();
    else if (step === "turn") await turn();
    else emitter.emit(step, n);
    log.push(emitter.listenerCount("x"));
  }
  await turn();
  return [log, onces.sort(([a], [b]) => a - b)];
}

function aborts(steps) {
  const log = [];
  const controllers = [0, 1, 2].map(() => new AbortController());
  const signals = controllers.map((controller) => controller.signal);
  const listeners = new Map();
  function perform([action, a, b, inner], n) {
    const listener = () => {
      log.push([n, signals.map((signal) => signal.reason ?? null)]);
      perform(inner, n);
    };
    if (action === "abort") controllers[a % 3].abort(n);
    else if (action === "any") signals.push(AbortSignal.any([a, b].map(pick)));
    else if (action === "onabort") pick(a).onabort = listener;
    else if (action === "remove") listeners.get(a)?.();
    else {
      const target = pick(a);
      target.addEventListener("abort", listener);
      listeners.set(b, () => target.removeEventListener("abort", listener));
    }
  }
  const pick = (index) => signals[index % signals.length];
  steps.forEach(perform);
  return log;
}

async function encodings([encoding, text, hex]) {
  await fs.writeFile("file", text, encoding);
  const written = await fs.readFile("file", "hex");
  await fs.writeFile("file", hex, "hex");
  return [written, await fs.readFile("file", encoding)];
}

async function flags([flag, exists]) {
  const log = [];
  for (const [name, ...data] of [["readFile"], ["writeFile", "ab"], ["appendFile", "ab"]]) {
    await fs.writeFile("file", "older");
    if (!exists) await fs.unlink("file");
    const code = (error) => error.code;
    log.push((await fs[name]("file", ...data, { flag, encoding: "utf8" }).catch(code)) ?? null);
    log.push(await fs.readFile("file", "utf8").catch(code));
  }
  return log;
}

(async () => {
  const [kind, programs] = JSON.parse(require("fs").readFileSync(0, "utf8"));
  const logs = [];
  for (const program of programs) logs.push(await { waits, aborts, encodings, flags }[kind](program));
  console.log(JSON.stringify(logs));
})();
