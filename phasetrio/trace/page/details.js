// The current event: what it was, what led to it, and why it came when it did.
import { byId, coloured, element, grouped, head, lasting, virtualTime } from "./dom.js";
import { searchFor } from "./finder.js";
import { select } from "./search.js";
import { link, onChange, pin, view } from "./view.js";
import { explain } from "./why-explain.js";

const LONGEST_NAME = 100;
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
  return [
    `${words} `,
    link(index, `#${index} ${event ? head(event.shortName, LONGEST_NAME) : "(dropped)"}`),
  ];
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

// A step that a deadline woke has no cause. But its task was started by something.
function starterOf(event) {
  const { previous, cause } = event.recording.columns;
  let { row } = event;
  while (previous[row] >= event.recording.dropped) row = previous[row] - event.recording.dropped;
  const isKnown = row !== event.row && Number.isNaN(previous[row]) && !Number.isNaN(cause[row]);
  return isKnown ? mention("its task was started by", cause[row]) : null;
}

function factsOf(event) {
  const { recording, loop } = event;
  const phase = event.iteration ? `${event.phase}, iteration ${grouped(event.iteration)}` : "main";
  return [
    [
      `at ${event.isVirtual ? `${virtualTime(event.ranAt)} of virtual time` : lasting(event.start)}`,
    ],
    [
      event.cleared
        ? "cleared"
        : `took ${lasting(event.duration)}${event.isVirtual ? " of real time" : ""}`,
    ],
    event.gc && [element("mark", "", `${lasting(event.gc)} of it in garbage collection`)],
    event.late && [`${lasting(event.late)} late`],
    loop && [recording.loops > 1 ? `loop ${loop}, ${phase}` : phase],
    event.heard && [event.heard],
    event.task && taskButton(event),
    causeOf(event),
    mention("cleared by", event.clearedBy),
    mention("after its task's", event.previous),
    starterOf(event),
    ...(recording.clearings.get(event.index) ?? [])
      .slice(0, 3)
      .map((each) => mention("it cleared", each.index)),
  ].filter(Boolean);
}

// Unless another is pinned, the last event that ran.
function counterpart(event) {
  if (view.pinned !== null) return view.recording.at(view.pinned);
  let row = event.row - 1;
  while (view.recording.events[row]?.cleared) row--;
  return view.recording.events[row];
}

// Each number becomes a link. A name may hold something like "#1" too, so names are stepped over.
function withLinks(sentence) {
  const pieces = [];
  let rest = sentence;
  for (let found = /#(\d+)/.exec(rest); found; found = /#(\d+)/.exec(rest)) {
    const [number, index] = [found[0], Number(found[1])];
    const label = view.recording.at(index)?.label;
    const whole = label && rest.startsWith(label, found.index) ? label : number;
    const name = head(whole.slice(number.length), LONGEST_NAME);
    pieces.push(rest.slice(0, found.index), link(index, number), name);
    rest = rest.slice(found.index + whole.length);
  }
  return [...pieces, rest];
}

function showWhy(event) {
  const other = event && counterpart(event);
  const why = other && other !== event ? explain(other, event) : null;
  const first = view.recording.dropped
    ? "Earlier events were dropped."
    : "Nothing ran before this.";
  const hint = other ? "This one is pinned. Go to any other to compare them." : first;
  byId("why").replaceChildren(...withLinks(why?.sentence ?? hint));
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
  coloured(byId("current"), event?.queue ?? "main").textContent = head(
    event?.label ?? ending,
    2 * LONGEST_NAME,
  );
  byId("current").title = event?.label ?? "";
  const facts = event ? factsOf(event) : [];
  byId("facts").replaceChildren(...facts.map((fact) => element("li", "", ...fact)));
  showWhy(event);
}

export const togglePin = () => pin(view.pinned === null ? (view.event?.index ?? null) : null);

// The event with that number, or else with that very name, or else the first that a search finds.
function eventCalled(query) {
  const { recording, event } = view;
  const number = /^#?(\d+)$/.exec(query)?.[1];
  if (number !== undefined) return recording.at(Number(number));
  const isNamed = ({ name }) => name === query || name.endsWith(`.${query}`);
  const named = recording.events.filter((each) => each !== event && isNamed(each));
  return (
    named.find((each) => !each.cleared) ??
    named[0] ??
    select(recording, "all", query).events.find((each) => each !== event)
  );
}

function pinByName({ target }) {
  const query = target.value.trim();
  const found = query && eventCalled(query);
  if (found || !query) return pin(found ? found.index : null);
  target.setCustomValidity("No other event has that number or name.");
  target.reportValidity();
}

export function buildDetails() {
  byId("pin").onclick = togglePin;
  byId("other").onchange = pinByName;
  onChange(showDetails);
}
