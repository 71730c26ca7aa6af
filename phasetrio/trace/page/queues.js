// What waits in each queue, once the current event has run.
import { byId, coloured, element, grouped, lasting } from "./dom.js";
import { recordings, trace } from "./run.js";
import { follow, onChange, view } from "./view.js";

const MOST_CHIPS = 4;
const QUEUE_NAMES = ["ticks", "microtasks", ...trace.phases.slice(1), "tasks"];

function inOrder(recording) {
  const queues = Map.groupBy(recording.records, (record) => record.queue);
  const { serial, due } = recording.columns;
  const deadline = ({ row }) => (Number.isNaN(due[row]) ? Number.MAX_VALUE : due[row]);
  for (const [name, records] of queues) {
    if (name !== "tasks") records.sort((one, other) => serial[one.row] - serial[other.row]);
    if (name === "timers") records.sort((one, other) => deadline(one) - deadline(other));
  }
  return queues;
}

const members = new Map(recordings.map((recording) => [recording, inOrder(recording)]));

function chip(record) {
  let name = record.kind === "io" ? record.queuedName : record.shortName;
  if (name === "(internal)") name = record.queuedLine?.place ?? name;
  const text = record.delay === null ? name : `${name} ${lasting(record.delay)}`;
  const node = element("button", record.since === view.position ? "chip new" : "chip", text);
  node.title = `${record.kind} ${name} ${record.queuedLine?.place ?? ""}`;
  node.disabled = record.index === null;
  node.onclick = () => follow(record.index);
  return node;
}

function waitingIn(name) {
  const { recording, position, event } = view;
  const { since, until, clearedBy, loop, run } = recording.columns;
  const [ourRun, ourLoop] = [event?.run, event?.loop];
  return (members.get(recording).get(name) ?? []).filter(
    ({ row, index }) =>
      since[row] <= position &&
      !((index ?? until[row]) <= position) &&
      !(clearedBy[row] <= position) &&
      (!ourRun || run[row] === ourRun) &&
      (!ourLoop || !loop[row] || loop[row] === ourLoop),
  );
}

function showQueues() {
  const rows = QUEUE_NAMES.flatMap((name) => {
    const waiting = waitingIn(name);
    if (!waiting.length) return [];
    const row = element("div", "queue", element("b", "", name));
    row.append(...waiting.slice(0, MOST_CHIPS).map(chip));
    const more = waiting.length - MOST_CHIPS;
    if (more > 0) row.append(element("span", "aside", `+${grouped(more)}`));
    row.dataset.queue = name;
    return [coloured(row, name)];
  });
  byId("queues").replaceChildren(...rows);
  if (!rows.length) byId("queues").append(element("p", "aside", "Nothing is waiting."));
}

export const buildQueues = () => onChange(showQueues);
