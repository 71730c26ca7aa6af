// The current event's tracebacks, and its lines of source.
import { byId, element, head } from "./dom.js";
import { onChange, view } from "./view.js";

const MOST_OF_A_KIND = 4;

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

function excerpt(heading, { file, lineno, place, inFunction }, reach) {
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
  return [
    element("h2", "", `${heading} `, element("small", "", `${place} in ${inFunction}`)),
    code,
  ];
}

// Where the event was scheduled, or where it began and ended. Each is a heading and a line.
function ownLines(event) {
  const isStep = event.kind === "step";
  const [from, to] = [isStep ? event.queuedLine : event.line, event.waitsAt];
  if (from && from === to) return [["Went on from, and next waits at", from]];
  const scheduled = event.queuedLine ? "Scheduled at" : "Listener";
  return [
    [isStep || event.kind === "await" ? "Went on from" : scheduled, from],
    ["Next waits at", to],
  ];
}

function excerpts(event) {
  const { recording, index } = event;
  const details = recording.details.filter((each) => each.index === index);
  // The details end with the lines that raced, which say more than where a task was slow.
  const named = [...new Set(details.toReversed().flatMap((each) => each.lines))];
  const clearings = (recording.clearings.get(index) ?? []).slice(0, MOST_OF_A_KIND);
  const lines = [
    ...named.slice(0, MOST_OF_A_KIND).map((line) => ["From the details:", line]),
    ...ownLines(event).filter(([, line]) => !named.includes(line)),
    ["Cleared at", event.clearedAt],
    ...clearings.map((each) => [`Cleared ${head(each.shortName, 60)} at`, each.clearedAt]),
  ].filter(([, line]) => line);
  if (!lines.length) return [element("p", "aside", "No line of the program is known for this.")];
  const reach = event.faults.length || lines.length > 1 ? 3 : 14;
  return lines.flatMap(([heading, line]) =>
    excerpt(heading, line, named.includes(line) ? Math.max(reach, 6) : reach),
  );
}

function showSource() {
  const errors = tracebacks(view);
  byId("source").replaceChildren(...errors, ...(view.event ? excerpts(view.event) : []));
  byId("source").classList.toggle("has-errors", errors.length > 0);
  byId("source").classList.toggle("has-many", byId("source").querySelectorAll(".code").length > 2);
  byId("source").scrollTop = 0;
  for (const marked of byId("source").querySelectorAll(".marked")) {
    const code = marked.parentNode;
    code.scrollTop = marked.offsetTop - (code.clientHeight - marked.offsetHeight) / 2;
  }
}

export const buildSource = () => onChange(showSource);
