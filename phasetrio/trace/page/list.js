// A list of events. Only the rows in view become elements.
import { coloured, element, lasting, virtualTime } from "./dom.js";
import { trace } from "./run.js";
import { select } from "./search.js";
import { jump, pin, view } from "./view.js";

const LINE = 22;
const EMPTY = {
  all: "No events were recorded.",
  errors: "No event raised an error.",
  slowest: "No events were recorded.",
  latest: "No timer or deadline fired.",
};

export class EventList {
  constructor(recording, title) {
    this.recording = recording;
    this.rows = element("div", "rows");
    this.node = element("div", "list", this.rows);
    this.node.id = `list-${title.toLowerCase()}`;
    this.node.tabIndex = 0;
    this.node.role = "listbox";
    this.node.ariaLabel = title;
    this.node.onscroll = () => this.paint();
  }

  choose(mode, query) {
    Object.assign(this, select(this.recording, mode, query), { mode, query });
    // A second line says what matched, or what went wrong.
    this.height = mode === "errors" || this.printed.size ? 2 * LINE - 4 : LINE;
    this.rows.style.height = `${this.events.length * this.height}px`;
    this.node.scrollTop = 0;
  }

  // The place in the list of the current event, or -1.
  get place() {
    return this.events.indexOf(this.recording.at(view.position));
  }

  move(by) {
    const { events, place } = this;
    const inOrder = this.mode === "all" || this.mode === "errors";
    let next = place < 0 ? events[0] : events[place + by];
    if (place < 0 && inOrder) {
      const after = events.find((event) => event.index > view.position);
      const before = events.findLast((event) => event.index < view.position);
      next = by > 0 ? (after ?? events[0]) : (before ?? events.at(-1));
    }
    if (next) jump(next.index, this.recording);
  }

  reveal() {
    const { node, height } = this;
    const atEnd = view.position >= this.recording.end && this.events === this.recording.events;
    const top = (atEnd ? this.events.length - 1 : this.place) * height;
    if (top >= 0 && (top < node.scrollTop || top + height > node.scrollTop + node.clientHeight)) {
      node.scrollTop = top - Math.floor(node.clientHeight / height / 2) * height;
    }
    this.paint();
  }

  paint() {
    const first = Math.floor(this.node.scrollTop / this.height);
    const shown = this.events.slice(first, first + this.node.clientHeight / this.height + 2);
    const { crash } = this.recording;
    const none = this.mode === "errors" && crash ? `Ended with ${crash.summary}` : EMPTY[this.mode];
    const empty = element("p", "aside", this.query ? "Nothing matches." : none);
    this.node.removeAttribute("aria-activedescendant");
    this.rows.replaceChildren(...shown.map((event, n) => this.row(event, first + n)));
    if (!this.events.length) this.rows.append(empty);
  }

  measure(event) {
    if (event.cleared) return "cleared";
    if (this.mode === "latest") return `+${lasting(event.late)}`;
    if (this.mode !== "slowest" && event.isVirtual) return `at ${virtualTime(event.ranAt)}`;
    return lasting(event.duration);
  }

  row(event, place) {
    const [fault] = event.faults;
    const name = element("span", "name", element("i", "", event.kind), ` ${event.shortName}`);
    const row = element(
      "div",
      "row",
      element("span", "number", `#${event.index}`),
      coloured(name, event.queue),
      element("span", "place", (event.line ?? event.queuedLine)?.place ?? ""),
      element("span", "measure", this.measure(event)),
    );
    if (event.host !== null) name.prepend(element("b", "tag", event.host));
    if (event.gc > event.duration / 2) name.prepend(element("b", "tag", "GC"));
    if (trace.comparison && event.task !== null)
      name.append(element("small", "", ` task ${event.task}`));
    if (this.height > LINE) {
      row.append(element("span", "note", this.printed.get(event.index) ?? fault?.summary ?? ""));
    }
    const isCurrent = view.event === event;
    const classes = {
      failed: fault !== undefined,
      cleared: event.cleared,
      pinned: view.recording === this.recording && view.pinned === event.index,
      parting: event.index === trace.comparison?.parting,
      shared: event.index < (trace.comparison?.parting ?? 0),
    };
    for (const [className, on] of Object.entries(classes)) row.classList.toggle(className, !!on);
    row.id = `${this.node.id}-${event.index}`;
    row.role = "option";
    row.ariaSelected = isCurrent;
    row.title = [event.label, event.line?.place, fault?.summary].filter(Boolean).join("\n");
    row.style.top = `${place * this.height}px`;
    row.style.height = `${this.height}px`;
    row.onclick = ({ shiftKey }) =>
      shiftKey && view.recording === this.recording
        ? pin(event.index)
        : jump(event.index, this.recording);
    if (isCurrent) this.node.setAttribute("aria-activedescendant", row.id);
    return row;
  }
}
