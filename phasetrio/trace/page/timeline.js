// Events over real time. It can be zoomed and dragged, and names what is under the pointer.
import { byId, clamp, element, lasting, tail, virtualTime } from "./dom.js";
import { lanesOf } from "./lanes.js";
import { recordings } from "./run.js";
import { jump, onChange, pin, view } from "./view.js";

const LANE = 13;
const GUTTER = 104;
const REACH = 12; // How many pixels from a mark still count as pointing at it.

const canvas = byId("timeline");
const [timed] = recordings;
const lanes = lanesOf(timed);
const BEGINNING = timed.events[0]?.start ?? 0;
const ENDING = timed.events.reduce(
  (end, each) => Math.max(end, each.start + each.duration),
  BEGINNING + 1,
);
export const LENGTH = ENDING - BEGINNING;
const WHOLE = LENGTH * 1.01;
const visible = { from: BEGINNING, length: WHOLE };

const scale = () => (canvas.clientWidth - GUTTER) / visible.length;
const xOf = (time) => GUTTER + (time - visible.from) * scale();
const timeAt = (x) => visible.from + (x - GUTTER) / scale();
const yOf = (event) => (lanes.findIndex((lane) => lane.events.includes(event)) + 0.5) * LANE;

function look(from, length = visible.length) {
  visible.length = length;
  visible.from = clamp(from, BEGINNING, BEGINNING + WHOLE - length);
  draw();
}

export const zoomToWhole = () => look(BEGINNING, WHOLE);

export function zoom(factor, about = view.event?.start ?? ENDING) {
  const length = clamp(visible.length * factor, Math.min(20, WHOLE), WHOLE);
  look(about - ((about - visible.from) * length) / visible.length, length);
}

function draw() {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const dip = (colour) => {
    pen.fillStyle = style.getPropertyValue(`--${colour}`);
  };
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  lanes.forEach(({ name, colour }, lane) => {
    dip(colour);
    pen.fillText(
      name.length > 17 ? `…${tail(name, 16)}` : name,
      0,
      (lane + 0.5) * LANE,
      GUTTER - 6,
    );
    dip("rule");
    pen.fillRect(GUTTER, Math.floor((lane + 0.5) * LANE), width, 1);
  });
  dip("faint");
  pen.fillText("real time", 0, (lanes.length + 0.7) * LANE);
  pen.rect(GUTTER, 0, width, height);
  pen.clip();
  drawAxis(pen, dip, width);
  lanes.forEach((lane, number) => {
    drawLane(pen, dip, lane, number * LANE, width);
  });
  drawErrors(pen, dip);
  if (view.event) drawCurrent(pen, dip, view.event);
}

function drawAxis(pen, dip, width) {
  const least = (visible.length * 100) / (width - GUTTER);
  const power = 10 ** Math.floor(Math.log10(least));
  const interval = power * [1, 2, 5, 10].find((multiple) => multiple * power >= least);
  const [size, unit] = interval >= 1e5 ? [1e6, "s"] : [1e3, "ms"];
  const end = visible.from + visible.length;
  for (let mark = Math.ceil(visible.from / interval); mark * interval < end; mark++) {
    const x = Math.round(xOf(mark * interval));
    const text = `${Number(((mark * interval) / size).toFixed(4))} ${unit}`;
    dip("rule");
    pen.fillRect(x, 0, 1, (lanes.length + 1) * LANE);
    dip("faint");
    if (x + pen.measureText(text).width + 4 < width)
      pen.fillText(text, x + 4, (lanes.length + 0.7) * LANE);
  }
}

function drawLane(pen, dip, { starts, durations, colours, colour }, top, width) {
  const pixels = scale();
  let [painted, dipped] = [-Infinity, null]; // Many marks share a pixel: paint it once.
  for (let n = 0; n < starts.length; n++) {
    const left = GUTTER + (starts[n] - visible.from) * pixels;
    const right = left + Math.max(2, durations[n] * pixels);
    if (right < GUTTER || left > width || right < painted + 1) continue;
    painted = right;
    if (dipped !== (colours[n] ?? colour)) {
      dipped = colours[n] ?? colour;
      dip(dipped);
    }
    const start = Math.max(left, 0);
    pen.fillRect(start, top + 2, Math.min(right, width) - start, LANE - 4);
  }
}

function drawErrors(pen, dip) {
  dip("error");
  const [pixels, y] = [scale(), lanes.length * LANE];
  const offsets = [...timed.faults.keys()].map((index) => timed.at(index).start - visible.from);
  for (const x of new Set(offsets.map((offset) => Math.round(GUTTER + offset * pixels)))) {
    pen.fillRect(x, 0, 1, y);
    pen.fill(new Path2D(`M${x + 0.5} ${y - 4}l4 7h-8z`));
  }
}

function drawCurrent(pen, dip, event) {
  const x = xOf(event.start);
  dip("token");
  pen.fillRect(x - 1, 0, 2, lanes.length * LANE);
  const cause = timed.at(event.cause);
  if (!cause || event.cleared) return;
  const from = Math.max(0, xOf(cause.start + cause.duration));
  const [middle, fromY, y] = [(from + x) / 2, yOf(cause), yOf(event)];
  dip("ink");
  pen.strokeStyle = pen.fillStyle;
  pen.stroke(new Path2D(`M${from} ${fromY}C${middle} ${fromY} ${middle} ${y} ${x} ${y}`));
  pen.fill(new Path2D(`M${x} ${y}l-6 -3.5v7z`));
}

// Of the marks that share the nearest pixel, one that failed, or else the longest.
function markAt({ offsetX, offsetY }) {
  const [time, pixels] = [timeAt(offsetX), scale()];
  let [best, least, weight] = [null, Infinity, 0];
  lanes.forEach(({ starts, durations, events }, lane) => {
    const across = Math.max(0, Math.abs((lane + 0.5) * LANE - offsetY) - LANE / 2);
    for (let n = 0; across <= least && n < starts.length; n++) {
      const gap = Math.max(0, starts[n] - time, time - starts[n] - durations[n]) * pixels;
      const distance = Math.max(0, gap - 2) + across;
      if (distance > least) continue;
      const importance = events[n]?.faults.length ? Infinity : durations[n];
      if (distance === least && importance <= weight) continue;
      best = { event: events[n], start: starts[n], duration: durations[n], distance };
      [least, weight] = [distance, importance];
    }
  });
  return best;
}

function showTooltip(pointer) {
  const tooltip = byId("tooltip");
  const mark = markAt(pointer);
  tooltip.hidden = !mark || mark.distance > REACH;
  if (tooltip.hidden) return;
  const { event, start, duration } = mark;
  const lines = [
    `took ${lasting(duration)}, at ${lasting(start)} of real time`,
    event?.isVirtual && `at ${virtualTime(event.ranAt)} of virtual time`,
    event?.gc && `${lasting(event.gc)} of it in garbage collection`,
    event?.line?.place,
    event?.faults[0]?.summary,
  ];
  const heading = element("b", "", event?.label ?? "Garbage collection");
  tooltip.replaceChildren(
    heading,
    ...lines.filter(Boolean).map((line) => element("div", "", line)),
  );
  tooltip.style.left = `${clamp(pointer.clientX + 12, 0, innerWidth - tooltip.offsetWidth - 8)}px`;
  tooltip.style.top = `${pointer.clientY - tooltip.offsetHeight - 12}px`;
}

function choose(pointer) {
  const mark = markAt(pointer);
  if (!mark) return;
  const event = mark.event ?? timed.events.findLast((each) => each.start <= mark.start);
  if (event) (pointer.shiftKey ? pin : jump)(event.index);
}

export function buildTimeline() {
  let drag = null;
  canvas.style.height = `${(lanes.length + 1.4) * LANE}px`;
  canvas.onpointerdown = (pointer) => {
    drag = { x: pointer.offsetX, from: visible.from, moved: false };
    canvas.setPointerCapture(pointer.pointerId);
  };
  canvas.onpointermove = (pointer) => {
    if (drag) drag.moved ||= Math.abs(pointer.offsetX - drag.x) > 3;
    if (drag?.moved) look(drag.from - (pointer.offsetX - drag.x) / scale());
    showTooltip(pointer);
  };
  canvas.onpointerup = (pointer) => {
    if (drag && !drag.moved) choose(pointer);
    drag = null;
  };
  canvas.onpointerleave = () => {
    drag = null;
    byId("tooltip").hidden = true;
  };
  canvas.onwheel = (wheel) => {
    wheel.preventDefault();
    zoom(1.003 ** wheel.deltaY, timeAt(wheel.offsetX));
  };
  onChange(() => {
    const time = view.event?.start ?? ENDING;
    const inSight = time >= visible.from && time <= visible.from + visible.length;
    look(inSight ? visible.from : time - visible.length / 2);
  });
}
