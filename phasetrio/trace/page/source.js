// The current event's tracebacks, and its lines of source.
import { byId, element } from "./dom.js";
import { onChange, view } from "./view.js";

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

function excerpts(event) {
  const isStep = event.kind === "step";
  const from = isStep ? event.queuedLine : event.line;
  const to = event.waitsAt;
  const reach = event.faults.length || (from && to && from !== to) ? 3 : 14;
  if (from && from === to) return excerpt("Went on from, and next waits at", from, reach);
  const scheduled = event.queuedLine ? "Scheduled at" : "Listener";
  const parts = [
    ...(from
      ? excerpt(isStep || event.kind === "await" ? "Went on from" : scheduled, from, reach)
      : []),
    ...(to ? excerpt("Next waits at", to, reach) : []),
  ];
  return parts.length
    ? parts
    : [element("p", "aside", "No line of the program is known for this.")];
}

function showSource() {
  const errors = tracebacks(view);
  byId("source").replaceChildren(...errors, ...(view.event ? excerpts(view.event) : []));
  byId("source").classList.toggle("has-errors", errors.length > 0);
  byId("source").scrollTop = 0;
  for (const marked of byId("source").querySelectorAll(".marked")) {
    const code = marked.parentNode;
    code.scrollTop = marked.offsetTop - (code.clientHeight - marked.offsetHeight) / 2;
  }
}

export const buildSource = () => onChange(showSource);
