// Puts the page together.
import { buildDetails } from "./details.js";
import { byId, lasting, plural } from "./dom.js";
import { buildFinder } from "./finder.js";
import { bindKeys } from "./keys.js";
import { buildOutput } from "./output.js";
import { buildQueues } from "./queues.js";
import { buildRing } from "./ring.js";
import { recordings, trace } from "./run.js";
import { buildSource } from "./source.js";
import { buildTimeline, LENGTH } from "./timeline.js";
import { followFragment, jump, pin, repaint } from "./view.js";

const { comparison } = trace;
const [subject] = recordings;

function showHeader() {
  const { count, crash, notice } = subject;
  document.title = trace.title;
  byId("title").textContent = trace.title;
  byId("summary").textContent = count ? `${plural(count, "event")} in ${lasting(LENGTH)}` : "";
  byId("notice").textContent = notice;
  byId("crash").textContent = crash ? `Ended with ${crash.summary}` : "";
  byId("crash").title = byId("crash").textContent;
  byId("crash").onclick = () => jump(subject.end, subject);
}

function showComparison() {
  const { explanation, schedule, parting } = comparison;
  const parts = parting === null ? "The runs have the same events." : `They part at #${parting}.`;
  document.body.classList.add("failure-page");
  document.body.classList.toggle("paired", recordings.length > 1);
  byId("explanation").textContent = explanation;
  byId("schedule").textContent = schedule;
  byId("parting").textContent = recordings.length > 1 ? parts : "";
  byId("parting").onclick = goToOpening;
}

function goToOpening() {
  jump(comparison?.parting ?? (comparison || subject.crash ? subject.worst : 0), subject);
  pin(comparison?.overtaken ?? null);
}

showHeader();
if (comparison) showComparison();
else buildTimeline();
for (const build of [buildFinder, buildDetails, buildSource, buildRing, buildQueues, buildOutput]) {
  build();
}
bindKeys();
window.onhashchange = followFragment;
window.onresize = repaint;
matchMedia("(prefers-color-scheme: dark)").onchange = repaint;
if (!followFragment()) goToOpening();
