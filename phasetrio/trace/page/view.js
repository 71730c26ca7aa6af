// The whole page is a function of `view`, which the URL's fragment mirrors.
import { byId, clamp, element } from "./dom.js";
import { recordings } from "./run.js";

export const view = {
  recording: recordings[0],
  position: recordings[0].dropped, // The event that has just run, or `recording.end`.
  pinned: null, // The event to compare it with.
  detail: null, // The line of a failure's details that was last followed.
  get event() {
    return this.recording.at(this.position);
  },
};

const painters = [];
let player = null;
let fragmentTimer = null;

export const onChange = (painter) => painters.push(painter);

export function repaint() {
  for (const painter of painters) painter();
}

function fragment(position, pinned, recording = view.recording) {
  const side = recording === recordings[0] ? "" : "passing-";
  const here = position === recording.end ? "end" : position;
  return `#${side}${here}${pinned === null ? "" : `,${pinned}`}`;
}

function go(position, recording = view.recording) {
  if (recording !== view.recording) view.pinned = null;
  view.recording = recording;
  view.position = clamp(position, recording.dropped, recording.end);
  repaint();
  // Browsers ration changes to the history.
  clearTimeout(fragmentTimer);
  fragmentTimer = setTimeout(saveFragment, 200);
}

function saveFragment() {
  history.replaceState(null, "", fragment(view.position, view.pinned));
}

export function followFragment() {
  const [found, passing, here, pinned] =
    /^#(passing-)?(\d+|end)(?:,(\d+))?$/.exec(location.hash) ?? [];
  if (!found) return false;
  view.recording = passing ? recordings.at(-1) : recordings[0];
  view.pinned = view.recording.at(Number(pinned))?.index ?? null;
  jump(here === "end" ? Infinity : Number(here));
  return true;
}

// Go to an event in such a way that the browser's Back returns.
export function follow(index, recording = view.recording) {
  saveFragment();
  jump(index, recording);
  history.pushState(null, "", fragment(view.position, view.pinned));
}

export function link(index, text, recording = view.recording) {
  if (recording.at(index) === null) return text;
  const node = element("a", "", text);
  node.href = fragment(index, view.pinned, recording);
  node.onclick = (click) => {
    if (click.ctrlKey || click.metaKey) return;
    click.preventDefault();
    follow(index, recording);
  };
  return node;
}

export function jump(position, recording) {
  clearInterval(player);
  player = null;
  byId("play").textContent = "Play";
  go(position, recording);
}

export function pin(index) {
  view.pinned = index;
  jump(view.position);
}

export const isPlaying = () => player !== null;

export function play() {
  const { end } = view.recording;
  jump(view.position === end ? 0 : view.position);
  const rate = Number(byId("speed").value);
  const stride = Math.ceil(rate / 25);
  const advance = () => (view.position + stride < end ? go : jump)(view.position + stride);
  byId("play").textContent = "Pause";
  player = setInterval(advance, (1000 * stride) / rate);
}
