// The current event's tracebacks, and its lines of source.
import { byId, element, head } from "./dom.js";
import { onChange, view } from "./view.js";

const MOST_CLEARINGS = 4;

function traceback(heading, error) {
  const text = error.traceback.map((piece) => view.recording.texts[piece]).join("");
  return [
    element("h2", "failure", `${heading} ${error.summary}`),
    element("pre", "traceback", text),
  ];
}

function tracebacks({ event, recording: { crash } }) {
  if (!event) return crash ? traceback("The program ended with", crash) : [];
  const capital = (text) => text[0].toUpperCase() + text.slice(1);
  return event.faults.flatMap((fault) => traceback(capital(fault.what), fault));
}

function codeAround({ file, lineno }, reach) {
  const numbers = Array.from({ length: 2 * reach + 1 }, (_, n) => lineno - reach + n);
  const lines = numbers.filter((number) => number in file.lines);
  const indents = lines.map((number) => file.lines[number].search(/\S/));
  const margin = Math.min(...indents.filter((indent) => indent >= 0));
  const code = element("div", "code");
  for (const number of lines) {
    const line = element("div", "line", file.lines[number].slice(margin));
    line.classList.toggle("marked", number === lineno);
    line.dataset.line = number;
    code.append(line);
  }
  if (!code.firstChild) code.append(element("span", "aside", "The source is not available."));
  return code;
}

const placeOf = ({ place, inFunction }) => `${place} in ${inFunction}`;

function excerpt({ heading, line, callers }, reach) {
  const caller = (each) => {
    const summary = element("summary", "", `called from ${placeOf(each)}`);
    const node = element("details", "", summary);
    summary.addEventListener("click", () => node.append(codeAround(each, 14)), { once: true });
    return node;
  };
  return [
    element("h2", "", `${heading} `, element("small", "", placeOf(line))),
    codeAround(line, reach),
    ...(callers ?? []).map(caller),
  ];
}

// Where the event was scheduled, or where it began and ended.
function ownLines(event) {
  const isStep = event.kind === "step";
  const [from, to] = [isStep ? event.queuedLine : event.line, event.waitsAt];
  const callers = isStep ? event.recording.at(event.previous)?.callers : null;
  const isSameStack =
    callers?.length === event.callers?.length &&
    (callers ?? []).every((each, n) => each === event.callers[n]);
  if (from === to && isSameStack)
    return [{ heading: "Went on from, and next waits at", line: from, callers }];
  const scheduled = event.queuedLine ? "Scheduled at" : "Listener";
  return [
    { heading: isStep || event.kind === "await" ? "Went on from" : scheduled, line: from, callers },
    { heading: "Next waits at", line: to, callers: event.callers },
  ];
}

// The detail whose link was followed. Failing that the last, since the lines that raced come last.
function detailOf({ recording, index }) {
  const details = recording.details.filter((each) => each.index === index && each.lines.length);
  if (view.detail?.index === index) return view.detail;
  return details.at(-1);
}

function excerpts(event) {
  const clearings = (event.recording.clearings.get(event.index) ?? []).slice(0, MOST_CLEARINGS);
  const parts = [
    ...ownLines(event),
    { heading: "Cleared at", line: event.clearedAt },
    ...clearings.map((each) => ({
      heading: `Cleared ${head(each.shortName, 60)} at`,
      line: each.clearedAt,
    })),
  ].filter((each) => each.line);
  if (!parts.length) return [element("p", "aside", "No line of the program is known for this.")];
  return parts.flatMap((each) =>
    excerpt(each, event.faults.length || parts.length > 1 || detailOf(event) ? 3 : 14),
  );
}

function showSource() {
  const errors = tracebacks(view);
  const [line, ...callers] = (view.event && detailOf(view.event)?.lines) ?? [];
  const named = line ? excerpt({ heading: "From the details:", line, callers }, 14) : [];
  named[1]?.classList.add("named");
  byId("source").replaceChildren(...named, ...errors, ...(view.event ? excerpts(view.event) : []));
  byId("source").classList.toggle("has-errors", errors.length > 0);
  byId("source").classList.toggle(
    "has-many",
    byId("source").querySelectorAll(".code").length > 2 || !!line,
  );
  byId("source").scrollTop = 0;
  for (const marked of byId("source").querySelectorAll(".marked")) {
    const code = marked.parentNode;
    code.scrollTop = marked.offsetTop - (code.clientHeight - marked.offsetHeight) / 2;
  }
}

export const buildSource = () => onChange(showSource);
