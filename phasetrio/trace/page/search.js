// Which events a list shows, and in what order.

const SELECTIONS = {
  all: (recording) => recording.events,
  errors: (recording) => [...recording.faults.keys()].map((index) => recording.at(index)),
  slowest: (recording) => largestFirst(recording, "duration").filter((event) => !event.cleared),
  latest: (recording) => largestFirst(recording, "late"),
};

function largestFirst(recording, name) {
  const column = recording.columns[name];
  return recording.events
    .filter((event) => !Number.isNaN(column[event.row]))
    .sort((one, other) => column[other.row] - column[one.row]);
}

// The line of output that holds the word, by event. What no event printed counts as the next's.
function printedLines(recording, word) {
  const lines = new Map();
  for (const [position, , , text] of recording.output) {
    const line = text.split("\n").find((each) => each.toLowerCase().includes(word));
    if (line !== undefined) lines.set(Math.min(position, recording.end - 1), line);
  }
  return lines;
}

function matcher(recording, word, printed) {
  const holds = (text) => text.toLowerCase().includes(word);
  const texts = recording.texts.map(holds);
  const lines = recording.lines.map((each) => holds(each.place) || holds(each.inFunction));
  const { kind, name, queuedName, heard, host, line, queuedLine, callers, task } =
    recording.columns;
  const stacks = recording.stacks.map((stack) => stack.some((each) => lines[each]));
  const inFault = (fault) => holds(fault.summary) || fault.traceback.some((piece) => texts[piece]);
  const taskNumber = Number(/^task:(-?\d+)$/.exec(word)?.[1]);
  return ({ row, index, faults }) =>
    texts[kind[row]] ||
    texts[name[row]] ||
    texts[queuedName[row]] ||
    texts[heard[row]] ||
    texts[host[row]] ||
    lines[line[row]] ||
    lines[queuedLine[row]] ||
    stacks[callers[row]] ||
    task[row] === taskNumber ||
    word === `#${index}` ||
    printed.has(index) ||
    faults.some(inFault);
}

// Every word must match. `printed` has the output by which an event did.
export function select(recording, mode, query) {
  let events = SELECTIONS[mode](recording);
  const printed = new Map();
  const words = query.toLowerCase().replace(/\btask (?=-?\d+\b)/g, "task:");
  for (const word of words.split(/\s+/).filter(Boolean)) {
    const lines = printedLines(recording, word);
    events = events.filter(matcher(recording, word, lines));
    for (const [index, line] of lines) printed.set(index, line);
  }
  return { events, printed };
}
