// The keyboard, and the buttons that do the same.
import { togglePin } from "./details.js";
import { byId } from "./dom.js";
import { chooseMode, currentList, searchFor } from "./finder.js";
import { recordings } from "./run.js";
import { zoom, zoomToWhole } from "./timeline.js";
import { follow, isPlaying, jump, play, view } from "./view.js";

function nextIteration(direction) {
  const { recording, position } = view;
  let index = position + direction;
  const iteration = recording.at(direction > 0 ? position : index)?.iteration;
  while (iteration !== undefined && recording.at(index)?.iteration === iteration)
    index += direction;
  jump(direction > 0 ? index : index + 1);
}

function goToCause() {
  const { event, recording } = view;
  const cause = event && recording.at(event.clearedBy ?? event.cause ?? event.previous);
  if (cause) follow(cause.index);
}

const KEYS = {
  ArrowRight: () => jump(view.position + 1),
  ArrowLeft: () => jump(view.position - 1),
  ArrowDown: () => currentList().move(+1),
  ArrowUp: () => currentList().move(-1),
  Home: () => jump(0),
  End: () => jump(Infinity),
  PageDown: () => nextIteration(+1),
  PageUp: () => nextIteration(-1),
  " ": () => (isPlaying() ? jump(view.position) : play()),
  "/": () => byId("search").select(),
  a: () => searchFor(""),
  e: () => chooseMode("errors"),
  s: () => chooseMode("slowest"),
  l: () => chooseMode("latest"),
  c: goToCause,
  p: togglePin,
  o: () =>
    jump(
      view.position,
      recordings.find((each) => each !== view.recording),
    ),
  "+": () => zoom(0.5),
  "=": () => zoom(0.5),
  "-": () => zoom(2),
  0: zoomToWhole,
};

// Whether the element in focus has a use of its own for the key.
function isTaken({ key, target }) {
  const isVertical = key === "ArrowUp" || key === "ArrowDown";
  if (target.id === "search") return !isVertical;
  if (target.matches("input, select")) return true;
  if (target.matches("button")) return key === " ";
  return isVertical && !target.matches("body, .list") && target.scrollHeight > target.clientHeight;
}

export function bindKeys() {
  document.onkeydown = (event) => {
    const action = KEYS[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey || isTaken(event)) return;
    event.preventDefault();
    action();
  };
  for (const button of document.querySelectorAll("[data-key]")) {
    button.onclick = KEYS[button.dataset.key];
  }
  byId("speed").onchange = () => isPlaying() && play();
}
