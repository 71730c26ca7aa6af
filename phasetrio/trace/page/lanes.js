// The lanes of the timeline: the phases in use, the busiest tasks, and the garbage collector.
import { trace } from "./run.js";

const MOST_LANES = 10;

const laneName = ({ host, shortName }) => (host === null ? shortName : `${host}: ${shortName}`);

function taskLanes(steps, room) {
  const totals = [...Map.groupBy(steps, (step) => step.name + step.onHost).values()].map(
    (group) => ({
      group,
      time: group.reduce((sum, step) => sum + step.duration, 0),
    }),
  );
  totals.sort((one, other) => other.time - one.time);
  const lanes = totals.map(({ group }) => ({ name: laneName(group[0]), events: group }));
  if (lanes.length > room) {
    const events = lanes.splice(room - 1).flatMap((lane) => lane.events);
    lanes.push({ name: "other tasks", events: events.sort((one, other) => one.row - other.row) });
  }
  return lanes.map((lane) => ({ ...lane, colour: "tasks" }));
}

// Each lane has its marks in columns, since they are all looked at for every picture.
function withMarks({ name, colour, events }) {
  const starts = events.map((event) => event.start);
  const durations = events.map((event) => event.duration);
  const colours = events.map((event) => event.queue);
  return { name, colour, events, starts, durations, colours };
}

export function lanesOf(recording) {
  const ran = recording.events.filter((event) => !event.cleared);
  const groups = Map.groupBy(ran, (event) => (event.kind === "step" ? "step" : event.phase));
  const phases = trace.phases
    .filter((name) => groups.has(name))
    .map((name) => ({ name, colour: name, events: groups.get(name) }));
  const tasks = taskLanes(groups.get("step") ?? [], Math.max(2, MOST_LANES - 1 - phases.length));
  const lanes = [...phases, ...tasks].map(withMarks);
  const { pauses } = recording;
  if (!pauses.length) return lanes;
  const [starts, durations] = [0, 1].map((n) => pauses.map((pause) => pause[n]));
  return [...lanes, { name: "GC", colour: "faint", events: [], starts, durations, colours: [] }];
}
