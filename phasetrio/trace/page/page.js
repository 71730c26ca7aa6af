// The whole page is a function of `position`: the event that has just run, or COUNT at the end.
// Only what is in view becomes an element, and the program's text is only ever set as text.
"use strict";

const byId = (id) => document.getElementById(id);
const trace = JSON.parse(byId("trace").textContent);
const { events, tickets, phases } = trace;
const COUNT = events.start.length;
const RING = phases.slice(1);
const QUEUES = ["ticks", "microtasks", ...RING];
const CHIPS = 4;
const ROWS = 15;
const OUTPUT_CHARACTERS = 20000;

let position = 0;

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const siteOf = (n) => trace.sites[tickets.site[n]];
const phaseOf = (n) => phases[events.phase[n]];
const numberOf = (n) => `#${n + trace.dropped}`;
const nameOf = (n) => `${siteOf(n).kind} ${siteOf(n).name}`;
const placeOf = (site) => (site.file === null ? "" : `${trace.files[site.file].name}:${site.line}`);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function span(microseconds) {
  const [size, unit] = microseconds >= 1e6 ? [1e6, "s"] : microseconds >= 1e3 ? [1e3, "ms"] : [1, "µs"];
  return `${Number((microseconds / size).toPrecision(3))} ${unit}`;
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS(byId("ring").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function coloured(node, name) {
  node.style.setProperty("--colour", `var(--${name})`);
  return node;
}

function centre(container, child) {
  if (child) container.scrollTop = child.offsetTop - (container.clientHeight - child.offsetHeight) / 2;
}

// The current event

const reasons = new Map(trace.reasons);
const severalLoops = tickets.loop.some((loop) => loop !== tickets.loop[0]);
const RULES = {
  main: "The main script runs to its first checkpoint before anything else.",
  ticks: "Ticks run after every callback, before any microtask.",
  microtasks: "Microtasks run after the ticks, first in, first out, until none is left.",
  timers: "The timers phase runs what is due, one delay's list at a time.",
  poll: "Poll serves ready descriptors, then what other threads have finished.",
};

function showCurrent() {
  const n = position;
  if (n === COUNT) {
    coloured(byId("current"), "main").textContent = COUNT ? "The end" : "No events were recorded";
    byId("facts").textContent = "";
    byId("why").textContent = tickets.site.length > COUNT ? "Some work was still waiting." : "";
    return;
  }
  const site = siteOf(n);
  const cause = events.cause[n];
  const facts = [
    events.cleared[n] ? "cleared" : `took ${span(events.duration[n])}`,
    events.late[n] !== null && `${span(events.late[n])} late`,
    cause !== null && `scheduled by ${numberOf(cause)} ${cause < 0 ? "(dropped)" : nameOf(cause)}`,
    severalLoops && `loop ${tickets.loop[n]}`,
  ];
  coloured(byId("current"), site.queue).textContent = `${numberOf(n)} ${nameOf(n)}`;
  byId("facts").textContent = facts.filter(Boolean).join(" · ");
  byId("why").textContent = events.cleared[n]
    ? "It was cancelled here, and leaves its queue without running."
    : reasons.get(n) ?? RULES[site.queue] ?? `The ${site.queue} phase is first in, first out.`;
}

// The ring

const RADIUS = 112;
const angleOf = (index) => (360 * index) / RING.length;
const onRing = (angle, radius) => `rotate(${angle}deg) translate(0px, ${-radius}px)`;
let tokenAngle = 0;

function buildRing() {
  const phase = (name, transform) => {
    const node = shape("g", { class: "phase", "data-phase": name }, shape("circle", { r: 30 }), shape("text", {}, name));
    node.style.transform = transform;
    return coloured(node, name);
  };
  const ring = byId("ring");
  ring.append(shape("circle", { class: "track", r: RADIUS }), phase("main", "translate(0px, -8px)"));
  RING.forEach((name, index) => {
    const pointer = shape("path", { class: "pointer", d: "M-4 -5L5 0L-4 5z" });
    pointer.style.transform = onRing(angleOf(index + 0.5), RADIUS);
    ring.append(pointer, phase(name, `${onRing(angleOf(index), RADIUS)} rotate(${-angleOf(index)}deg)`));
  });
  ring.append(shape("text", { id: "iteration", y: 40 }), shape("circle", { id: "token", r: 10 }));
}

function showRing(forwards) {
  const phase = position < COUNT ? phaseOf(position) : null;
  for (const node of document.querySelectorAll(".phase")) {
    node.classList.toggle("active", node.dataset.phase === phase);
  }
  const iteration = events.iteration[position];
  byId("iteration").textContent = iteration ? `iteration ${iteration.toLocaleString("en")}` : "";
  byId("ring").setAttribute("aria-label", phase ? `The token is in ${phase}` : "No phase has the token");
  const token = byId("token");
  token.style.visibility = phase ? "visible" : "hidden";
  if (!phase) return;
  // The token only ever goes clockwise, unless the viewer is going back.
  const turn = (((angleOf(Math.max(0, RING.indexOf(phase))) - tokenAngle) % 360) + 360) % 360;
  if (turn > 1 && turn < 359) tokenAngle += forwards ? turn : turn - 360;
  token.style.transform = onRing(tokenAngle, phase === "main" ? 39 : RADIUS - 35);
}

// The queues

const members = Object.fromEntries(phases.concat(QUEUES).map((name) => [name, []]));
for (const n of tickets.order) members[siteOf(n).queue].push(n);

function chip(n) {
  const site = siteOf(n);
  const text = site.delay === null ? site.name : `${site.name} ${span(site.delay)}`;
  const node = element("button", tickets.since[n] === position ? "chip new" : "chip", text);
  node.title = `${nameOf(n)} ${placeOf(site)}`;
  node.onclick = () => jump(n);
  return node;
}

function showQueues() {
  const { since, loop } = tickets;
  const rows = QUEUES.map((name) => {
    const row = coloured(element("div", "queue", element("b", "", name)), name);
    row.dataset.queue = name;
    let waiting = 0;
    for (const n of members[name]) {
      const here = since[n] <= position && (n >= COUNT || (n > position && loop[n] === loop[position]));
      if (here && ++waiting <= CHIPS) row.append(chip(n));
    }
    if (waiting > CHIPS) row.append(element("span", "more", `+${(waiting - CHIPS).toLocaleString("en")}`));
    return row;
  });
  byId("queues").replaceChildren(...rows);
}

// The source, the list of events and the output

function showSource() {
  const source = byId("source");
  const site = position < COUNT ? siteOf(position) : { file: null };
  const lines = site.file === null ? {} : trace.files[site.file].lines;
  byId("place").textContent = placeOf(site);
  source.replaceChildren();
  if (!(site.line in lines)) {
    const text = site.file === null ? "No line of the program scheduled this." : "The source is not available.";
    if (position < COUNT) source.append(element("span", "aside", text));
    return;
  }
  let number = site.line;
  while (number - 1 in lines && number > site.line - 50) number--;
  for (; number in lines && number < site.line + 50; number++) {
    const line = element("div", number === site.line ? "line marked" : "line", lines[number]);
    line.dataset.line = number;
    source.append(line);
  }
  centre(source, source.querySelector(".marked"));
}

function showEvents() {
  const list = byId("events");
  const fit = clamp(Math.floor(list.clientHeight / parseFloat(getComputedStyle(list).lineHeight)), 1, ROWS);
  const first = clamp(position - Math.floor(fit / 2), 0, Math.max(0, COUNT - fit));
  list.replaceChildren();
  for (let n = first; n < Math.min(COUNT, first + fit); n++) {
    const cells = [
      numberOf(n),
      `${events.iteration[n]} ${phaseOf(n)}`,
      nameOf(n),
      placeOf(siteOf(n)),
      events.cleared[n] ? "cleared" : span(events.duration[n]),
    ];
    const row = element("div", "row", ...cells.map((text) => element("span", "", text)));
    row.classList.toggle("marked", n === position);
    row.classList.toggle("future", n > position);
    row.classList.toggle("cleared", events.cleared[n] === 1);
    row.onclick = () => jump(n);
    list.append(coloured(row, siteOf(n).queue));
  }
}

function showOutput() {
  const pieces = [];
  let room = OUTPUT_CHARACTERS;
  let index = trace.output.findLastIndex(([at]) => at <= position);
  for (; index >= 0 && room > 0 && pieces.length < 200; index--) {
    const [at, isError, text] = trace.output[index];
    pieces.push(element("span", `${isError ? "error" : ""} ${at === position ? "marked" : ""}`, text.slice(-room)));
    room -= text.length;
  }
  if (index >= 0 || room < 0 || trace.outputTruncated) {
    pieces.push(element("span", "aside", "(earlier output is not shown)\n"));
  }
  const output = byId("output");
  output.replaceChildren(...pieces.reverse());
  output.scrollTop = output.scrollHeight;
}

// The timeline

const canvas = byId("timeline");
const GUTTER = 62;
const LANE = 13;
const BEGINNING = events.start[0] ?? 0;
const END = events.start.reduce((end, start, n) => Math.max(end, start + events.duration[n]), BEGINNING + 1);
const WHOLE = (END - BEGINNING) * 1.01;
const view = { from: BEGINNING, length: WHOLE };

const scale = () => (canvas.clientWidth - GUTTER) / view.length;
const xOf = (time) => GUTTER + (time - view.from) * scale();
const timeAt = (x) => view.from + (x - GUTTER) / scale();
const yOf = (n) => (events.phase[n] + 0.5) * LANE;

function look(from, length = view.length) {
  view.length = length;
  view.from = clamp(from, BEGINNING, BEGINNING + WHOLE - length);
  showTimeline();
}

function zoom(factor, about = events.start[position] ?? END) {
  const length = clamp(view.length * factor, Math.min(20, WHOLE), WHOLE);
  look(about - ((about - view.from) * length) / view.length, length);
}

function showTimeline() {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const names = [...phases, ...QUEUES, "rule", "faint", "ink", "token"];
  const colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  phases.forEach((name, lane) => {
    pen.fillStyle = colours[name];
    pen.fillText(name, 0, (lane + 0.5) * LANE);
    pen.fillStyle = colours.rule;
    pen.fillRect(GUTTER, Math.floor((lane + 0.5) * LANE), width, 1);
  });
  pen.rect(GUTTER, 0, width, height);
  pen.clip();
  drawAxis(pen, colours, width);
  drawEvents(pen, colours, width);
  if (position < COUNT) drawCurrent(pen, colours);
}

function drawAxis(pen, colours, width) {
  const least = (view.length * 110) / width;
  const power = 10 ** Math.floor(Math.log10(least));
  const interval = power * [1, 2, 5, 10].find((multiple) => multiple * power >= least);
  for (let mark = Math.ceil(view.from / interval); mark * interval < view.from + view.length; mark++) {
    const x = Math.round(xOf(mark * interval));
    pen.fillStyle = colours.rule;
    pen.fillRect(x, 0, 1, (phases.length + 1) * LANE);
    pen.fillStyle = colours.faint;
    pen.fillText(`${Number(((mark * interval) / 1000).toFixed(4))} ms`, x + 4, (phases.length + 0.7) * LANE);
  }
}

function drawEvents(pen, colours, width) {
  const pixels = scale();
  const painted = phases.map(() => -Infinity); // Many events share a pixel: paint it once.
  for (let n = 0; n < COUNT; n++) {
    const left = GUTTER + (events.start[n] - view.from) * pixels;
    const right = left + Math.max(2, events.duration[n] * pixels);
    const lane = events.phase[n];
    if (right < GUTTER || left > width || right < painted[lane] + 1 || events.cleared[n]) continue;
    painted[lane] = right;
    pen.fillStyle = colours[siteOf(n).queue];
    pen.globalAlpha = n > position ? 0.35 : 1;
    const start = Math.max(left, 0);
    pen.fillRect(start, lane * LANE + 2, Math.min(right, width) - start, LANE - 4);
  }
  pen.globalAlpha = 1;
}

function drawCurrent(pen, colours) {
  const x = xOf(events.start[position]);
  pen.fillStyle = colours.token;
  pen.fillRect(x - 1, 0, 2, phases.length * LANE);
  const cause = events.cause[position];
  if (cause === null || cause < 0) return;
  const from = Math.max(0, xOf(events.start[cause] + events.duration[cause]));
  const [middle, y] = [(from + x) / 2, yOf(position)];
  pen.strokeStyle = pen.fillStyle = colours.ink;
  pen.beginPath();
  pen.moveTo(from, yOf(cause));
  pen.bezierCurveTo(middle, yOf(cause), middle, y, x, y);
  pen.stroke();
  pen.fill(new Path2D(`M${x} ${y}l-6 -3.5v7z`));
}

function nearest(x, y) {
  const [time, pixels] = [timeAt(x), scale()];
  let [best, least] = [0, Infinity];
  for (let n = 0; n < COUNT; n++) {
    const gap = Math.max(0, events.start[n] - time, time - events.start[n] - events.duration[n]);
    const distance = gap * pixels + Math.abs(yOf(n) - y);
    if (distance < least) [best, least] = [n, distance];
  }
  return best;
}

let drag = null;
canvas.onpointerdown = (event) => {
  drag = { x: event.offsetX, from: view.from, moved: false };
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  if (drag && (drag.moved ||= Math.abs(event.offsetX - drag.x) > 3)) {
    look(drag.from - (event.offsetX - drag.x) / scale());
  }
};
canvas.onpointerup = (event) => {
  if (drag && !drag.moved) jump(nearest(event.offsetX, event.offsetY));
  drag = null;
};
canvas.onpointercancel = () => (drag = null);
canvas.onwheel = (event) => {
  event.preventDefault();
  zoom(1.003 ** event.deltaY, timeAt(event.offsetX));
};

// Moving about

let player = null;

function go(target) {
  const forwards = target >= position;
  position = clamp(target, 0, COUNT);
  byId("scrubber").value = position;
  for (const id of ["first", "back"]) byId(id).setAttribute("aria-disabled", position === 0);
  for (const id of ["step", "last"]) byId(id).setAttribute("aria-disabled", position === COUNT);
  showCurrent();
  showRing(forwards);
  showQueues();
  showSource();
  showEvents();
  showOutput();
  const time = events.start[position] ?? END;
  look(time < view.from || time > view.from + view.length ? time - view.length / 2 : view.from);
}

function pause() {
  clearInterval(player);
  player = null;
  byId("play").textContent = "Play";
}

function jump(target) {
  pause();
  go(target);
}

function play() {
  jump(position === COUNT ? 0 : position);
  const rate = Number(byId("speed").value);
  const stride = Math.ceil(rate / 25);
  byId("play").textContent = "Pause";
  player = setInterval(() => (position + stride < COUNT ? go : jump)(position + stride), (1000 * stride) / rate);
}

function nextIteration(direction) {
  let n = position + direction;
  const iteration = events.iteration[direction > 0 ? position : n];
  while (n >= 0 && n < COUNT && events.iteration[n] === iteration) n += direction;
  jump(direction > 0 ? n : n + 1);
}

const KEYS = {
  ArrowRight: (byId("step").onclick = () => jump(position + 1)),
  ArrowLeft: (byId("back").onclick = () => jump(position - 1)),
  Home: (byId("first").onclick = () => jump(0)),
  End: (byId("last").onclick = () => jump(COUNT)),
  " ": (byId("play").onclick = () => (player ? pause() : play())),
  PageDown: () => nextIteration(+1),
  PageUp: () => nextIteration(-1),
  c: () => (events.cause[position] ?? -1) >= 0 && jump(events.cause[position]),
  "+": () => zoom(0.5),
  "=": () => zoom(0.5),
  "-": () => zoom(2),
  0: () => look(BEGINNING, WHOLE),
};

document.onkeydown = (event) => {
  const action = KEYS[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};
// Or space would also press whichever button was clicked last.
document.onkeyup = (event) => {
  if (event.key === " ") event.preventDefault();
};
byId("speed").onchange = () => player && play();
byId("scrubber").oninput = (event) => jump(Number(event.target.value));
window.onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => go(position);

document.title = byId("title").textContent = trace.title;
byId("summary").textContent = COUNT ? `${plural(COUNT, "event")} in ${span(END - BEGINNING)}` : "";
byId("notice").textContent = trace.notice;
byId("notice").hidden = !trace.notice;
byId("scrubber").max = COUNT;
buildRing();
go(0);
