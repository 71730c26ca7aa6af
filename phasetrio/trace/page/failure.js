// The top of a failed run's page: the error, and then the explorer's details.
import { byId, element, head } from "./dom.js";
import { recordings, trace } from "./run.js";
import { jump, link, onChange, pin, view } from "./view.js";

const MOST_ERROR_LINES = 100;
const [failing] = recordings;
const rowsOfAccount = [];

function accountRow(detail) {
  const { text, index } = detail;
  const anchor = link(index, text, failing);
  if (anchor !== text) anchor.append("  ", element("b", "", `#${index}`));
  const node = element("div", "detail", anchor);
  node.addEventListener("click", () => Object.assign(view, { detail }), { capture: true });
  rowsOfAccount.push({ node, index });
  return node;
}

// A deadlock's message has a line for each waiting task, which ends with its file and line.
const linkedTasks = new Set();

function lastToWaitAt(text) {
  const place = /([^/\\]+:\d+)$/.exec(text)?.[1];
  const isThere = (each) => each.waitsAt?.place === place && !linkedTasks.has(each.task);
  const event = place && failing.events.findLast(isThere);
  if (!event) return null;
  linkedTasks.add(event.task);
  return event.index;
}

// A wide screen has them in two columns.
function paragraphs(details) {
  const nodes = [];
  for (const detail of details) {
    if (!detail.text || !nodes.length) nodes.push(element("div", "paragraph"));
    if (detail.text) nodes.at(-1).append(accountRow(detail));
  }
  return nodes;
}

function showError(details) {
  const rows = details.slice(0, MOST_ERROR_LINES).map((detail, n) => {
    detail.index ??= n ? lastToWaitAt(detail.text) : (failing.crash?.index ?? null);
    return detail;
  });
  byId("error").replaceChildren(...rows.map(accountRow));
  document.body.classList.add("failed-run");
}

function showComparison({ errorLines, explanation, schedule, parting }) {
  const parts =
    parting === null
      ? "The runs have the same events."
      : `The two runs first differ at #${parting}.`;
  showError(failing.details.slice(0, errorLines));
  document.body.classList.add("failure-page");
  const isPlain = recordings.every((each) => each.events.every((event) => event.task !== null));
  const isSilent = recordings.every((each) => !each.output.length);
  document.body.classList.toggle("no-side", isPlain && isSilent);
  document.body.classList.toggle("paired", recordings.length > 1);
  byId("details").replaceChildren(...paragraphs(failing.details.slice(errorLines)));
  byId("explanation").textContent = explanation;
  byId("schedule").textContent = schedule;
  byId("parting").textContent = recordings.length > 1 ? parts : "";
  byId("parting").onclick = goToParting;
}

function goToParting() {
  const { comparison } = trace;
  jump(comparison?.parting ?? (comparison || failing.crash ? failing.worst : 0), failing);
  pin(comparison?.overtaken ?? null);
}

export function goToOpening() {
  const [detail, other] = (trace.comparison?.opening ?? []).map((n) => failing.details[n]);
  if (!failing.at(detail?.index ?? null)) return goToParting();
  view.detail = detail;
  jump(detail.index, failing);
  pin(failing.at(other.index)?.index ?? null);
}

export function buildFailure() {
  const lines = failing.crash?.message.split("\n") ?? [];
  if (trace.comparison) showComparison(trace.comparison);
  else if (lines.length > 1) showError(lines.map((text) => ({ text: head(text, 500), lines: [] }))); // The header has room for only one.
  onChange(() => {
    for (const { node, index } of rowsOfAccount) {
      node.classList.toggle("chosen", view.recording === failing && index === view.position);
    }
  });
}
