// The ring of phases, and which of them has the token.
import { byId, coloured, grouped, shape } from "./dom.js";
import { trace } from "./run.js";
import { onChange, view } from "./view.js";

const [ACROSS, DOWN] = [104, 42];
const RING = trace.phases.slice(1);

function onRing(place) {
  const angle = (2 * Math.PI * place) / RING.length;
  return [ACROSS * Math.sin(angle), -DOWN * Math.cos(angle)];
}

function phaseAt(name, [x, y]) {
  const pill = shape("rect", { x: -29, y: -10, width: 58, height: 20, rx: 10 });
  const attributes = { class: "phase", "data-phase": name, transform: `translate(${x} ${y})` };
  return coloured(shape("g", attributes, pill, shape("text", {}, name)), name);
}

function arrowAt(place) {
  const [[x, y], [nextX, nextY]] = [onRing(place), onRing(place + 0.01)];
  const degrees = (Math.atan2(nextY - y, nextX - x) * 180) / Math.PI;
  const transform = `translate(${x} ${y}) rotate(${degrees})`;
  return shape("path", { class: "pointer", d: "M-3 -4L4 0L-3 4z", transform });
}

function showRing() {
  const { event } = view;
  const phase = event && event.kind !== "step" ? event.phase : null;
  for (const node of document.querySelectorAll(".phase")) {
    node.classList.toggle("active", node.dataset.phase === phase);
  }
  byId("ring").ariaLabel = phase ? `The token is in ${phase}` : "No phase is running";
  byId("iteration").textContent = event?.iteration ? `iteration ${grouped(event.iteration)}` : "";
  byId("ring").classList.toggle("unused", !view.recording.loops);
}

export function buildRing() {
  byId("ring").append(
    shape("ellipse", { class: "track", rx: ACROSS, ry: DOWN }),
    ...[0.5, 1.5, 3.5, 5.5, 6.5].map(arrowAt),
    ...RING.map((name, place) => phaseAt(name, onRing(place))),
    phaseAt("main", [0, -8]),
    shape("text", { id: "iteration", y: 14 }),
  );
  onChange(showRing);
}
