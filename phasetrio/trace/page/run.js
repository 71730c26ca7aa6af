// The data that `_page_data.py` wrote. Times are microseconds, and events are known by index.
import { byId } from "./dom.js";

export const trace = JSON.parse(byId("trace").textContent);

function decode(differences, length) {
  const column = new Float64Array(length).fill(NaN);
  let value = 0;
  for (let n = 0; n < differences.length; n++) {
    if (differences[n] === null) continue;
    value += differences[n];
    column[n] = value;
  }
  return column;
}

// One row of the columns: an event, or work that only ever waited. It has a getter for each.
class QueueRecord {
  constructor(recording, row) {
    this.recording = recording;
    this.row = row;
    this.index = row < recording.count ? row + recording.dropped : null;
  }

  get queue() {
    return trace.queues[this.kind] ?? "poll";
  }

  get label() {
    return `#${this.index} ${this.kind} ${this.name}${this.onHost}`;
  }

  get onHost() {
    return this.host === null ? "" : ` on ${this.host}`;
  }

  // Trio names a task after its module and every function around it.
  get shortName() {
    const name = this.name ?? this.queuedName;
    if (this.kind !== "step" || !/^[\w.<>]+$/.test(name)) return name;
    const [owner, last] = ["", ...name.split(".")].slice(-2);
    return /^_?[A-Z]/.test(owner) ? `${owner}.${last}` : last;
  }

  get isVirtual() {
    return this.recording.virtualRuns.has(this.run);
  }

  get faults() {
    return this.recording.faults.get(this.index) ?? [];
  }
}

const asText = (recording, cell) => recording.texts[cell];
const asLine = (recording, cell) => recording.lines[cell];
const asPhase = (_, cell) => trace.phases[cell];
const MEANINGS = {
  kind: asText,
  name: asText,
  queuedName: asText,
  heard: asText,
  host: asText,
  line: asLine,
  queuedLine: asLine,
  waitsAt: asLine,
  clearedAt: asLine,
  callers: (recording, cell) => recording.stacks[cell].map((line) => recording.lines[line]),
  phase: asPhase,
  queuedPhase: asPhase,
  wake: (_, cell) => trace.wakes[cell],
};
// The format fixes the names of its columns. These two are called something else in the code.
const PROPERTIES = { issuer: "queuedBy", witnessed: "seenQueued" };
for (const name of Object.keys(trace.runs[0].columns)) {
  const meaning = MEANINGS[name] ?? ((_, cell) => cell);
  Object.defineProperty(QueueRecord.prototype, PROPERTIES[name] ?? name, {
    get() {
      const cell = this.recording.columns[name][this.row];
      return Number.isNaN(cell) ? null : meaning(this.recording, cell);
    },
  });
}

class Recording {
  constructor(data) {
    Object.assign(this, data);
    this.end = data.dropped + data.count;
    this.columns = Object.fromEntries(
      Object.entries(data.columns).map(([name, cells]) => [name, decode(cells, data.tickets)]),
    );
    this.lines = data.lines.map(([number, lineno, inFunction]) => {
      const file = data.files[number];
      return { file, lineno, inFunction, place: `${file.name}:${lineno}` };
    });
    this.virtualRuns = new Set(data.virtualRuns);
    this.details = data.details.map(([text, index, lines]) => ({
      text,
      index,
      lines: lines.map((number) => this.lines[number]),
    }));
    this.faults = Map.groupBy(data.faults, (fault) => fault.index);
    this.records = Array.from({ length: data.tickets }, (_, row) => new QueueRecord(this, row));
    this.events = this.records.slice(0, data.count);
    this.clearings = Map.groupBy(
      this.events.filter((event) => event.cleared),
      (event) => event.clearedBy,
    );
    this.loops = new Set(this.columns.loop.filter((loop) => loop > 0)).size;
  }

  at(index) {
    return index === null ? null : (this.events[index - this.dropped] ?? null);
  }

  // Where to look first: at what ended the program, or else at the last thing that went wrong.
  get worst() {
    if (this.crash) return this.crash.index ?? this.end;
    return [...this.faults.keys()].at(-1) ?? this.end;
  }
}

export const recordings = trace.runs.map((data) => new Recording(data));
