// The search box, the choice of order, and a list for each recording.
import { byId, element, grouped } from "./dom.js";
import { EventList } from "./list.js";
import { recordings, trace } from "./run.js";
import { jump, onChange, view } from "./view.js";

const TITLES = trace.comparison ? ["Failing", "Passing"] : ["Events"];
const lists = recordings.map((recording, n) => new EventList(recording, TITLES[n]));
const modeButtons = [...document.querySelectorAll("[data-mode]")];
let chosenMode = "all";

export const currentList = () => lists[recordings.indexOf(view.recording)];

function refill() {
  const query = byId("search").value;
  for (const button of modeButtons) button.ariaPressed = button.dataset.mode === chosenMode;
  for (const list of lists) {
    list.choose(chosenMode, query);
    if (chosenMode === "all" && !query) list.reveal();
    else list.paint();
  }
  byId("found").textContent = query ? `${grouped(currentList().events.length)} found` : "";
}

function goToFirst() {
  const [first] = currentList().events;
  if (first) jump(first.index);
  else if (chosenMode === "errors" && view.recording.crash) jump(view.recording.end);
}

export function chooseMode(mode) {
  chosenMode = mode;
  refill();
  if (mode !== "all") goToFirst();
}

export function searchFor(query) {
  byId("search").value = query;
  chooseMode("all");
}

export function buildFinder() {
  lists.forEach((list, n) => {
    const heading = element("h2", TITLES[n].toLowerCase(), `${TITLES[n]} run`);
    byId("lists").append(element("div", "side", ...(lists.length > 1 ? [heading] : []), list.node));
    onChange(() => list.reveal());
  });
  for (const button of modeButtons) button.onclick = () => chooseMode(button.dataset.mode);
  const { faults, crash } = recordings[0];
  const errors = faults.size || (crash ? 1 : 0);
  byId("error-count").textContent = errors ? grouped(errors) : "";
  byId("search").oninput = refill;
  byId("search").onkeydown = ({ key }) => {
    if (key === "Enter") goToFirst();
    if (key === "Escape") searchFor("");
    if (key === "Enter" || key === "Escape") currentList().node.focus({ preventScroll: true });
  };
  refill();
}
