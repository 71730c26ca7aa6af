// The current event: what it was, what led to it, and why it came when it did.
import { byId, coloured, element, grouped, lasting } from "./dom.js";
import { searchFor } from "./finder.js";
import { select } from "./search.js";
import { link, onChange, pin, view } from "./view.js";
import { explain } from "./why-explain.js";

const VERDICTS = { rule: "Rule", clock: "By the clock", race: "Race", doubt: "Unknown" };
const WAKERS = {
  deadline: "woken by a deadline",
  outside: "woken by I/O, a thread or a signal",
  unseen: "woken by code that is not recorded",
  start: "its first step",
};

function mention(words, index) {
  if (index === null) return null;
  const event = view.recording.at(index);
  return [`${words} `, link(index, `#${index} ${event ? event.shortName : "(dropped)"}`)];
}

function taskButton({ task }) {
  const button = element("button", "plain", `task ${task}`);
  button.title = "List the steps of this task";
  button.onclick = () => searchFor(`task:${task}`);
  return [button];
}

function causeOf(event) {
  if (event.kind !== "step") return mention("scheduled by", event.cause);
  if (event.cause === event.previous && event.cause !== null) return null;
  const verb = event.wake === "start" ? "started by" : "woken by";
  return mention(verb, event.cause) ?? [WAKERS[event.wake] ?? "after a checkpoint"];
}

function factsOf(event) {
  const { recording, loop } = event;
  const phase = event.iteration ? `${event.phase}, iteration ${grouped(event.iteration)}` : "main";
  return [
    [event.cleared ? "cleared" : `took ${lasting(event.duration)}`],
    event.gc && [element("mark", "", `${lasting(event.gc)} of it in garbage collection`)],
    event.late && [`${lasting(event.late)} late`],
    [`at ${lasting(event.start)}`],
    loop && [recording.loops > 1 ? `loop ${loop}, ${phase}` : phase],
    event.heard && [event.heard],
    event.task && taskButton(event),
    causeOf(event),
    mention("cleared by", event.clearedBy),
    mention("after its task's", event.previous),
  ].filter(Boolean);
}

// Unless another is pinned, the last event that ran.
function counterpart(event) {
  if (view.pinned !== null) return view.recording.at(view.pinned);
  let row = event.row - 1;
  while (view.recording.events[row]?.cleared) row--;
  return view.recording.events[row];
}

function showWhy(event) {
  const other = event && counterpart(event);
  const why = other && other !== event ? explain(other, event) : null;
  const hint = other ? "Pinned. Now go to any other event." : "Nothing ran before this.";
  const pieces = (why?.sentence ?? hint).split(/(#\d+)/);
  byId("why").replaceChildren(
    ...pieces.map((piece, n) => (n % 2 ? link(Number(piece.slice(1)), piece) : piece)),
  );
  byId("verdict").textContent = VERDICTS[why?.verdict] ?? "";
  byId("verdict").className = why?.verdict ?? "";
  byId("why-panel").hidden = !event;
  byId("pin").textContent = view.pinned === null ? "Pin this" : "Unpin";
  byId("other").value = view.pinned === null ? "" : `#${view.pinned}`;
  byId("other").setCustomValidity("");
}

function showDetails() {
  const { event, recording } = view;
  const ending = recording.count ? "The end" : "No events were recorded";
  coloured(byId("current"), event?.queue ?? "main").textContent = event?.label ?? ending;
  const facts = event ? factsOf(event) : [];
  byId("facts").replaceChildren(...facts.map((fact) => element("li", "", ...fact)));
  showWhy(event);
}

export const togglePin = () => pin(view.pinned === null ? (view.event?.index ?? null) : null);

function pinByName({ target }) {
  const query = target.value.trim().replace(/^\d+$/, "#$&");
  const found =
    query && select(view.recording, "all", query).events.find((each) => each !== view.event);
  if (found || !query) return pin(found ? found.index : null);
  target.setCustomValidity("No other event has that number or name.");
  target.reportValidity();
}

export function buildDetails() {
  byId("pin").onclick = togglePin;
  byId("other").onchange = pinByName;
  onChange(showDetails);
}
