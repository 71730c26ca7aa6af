// Puts the page together.
import { buildDetails } from "./details.js";
import { byId, lasting, plural, virtualTime } from "./dom.js";
import { buildFailure, goToOpening } from "./failure.js";
import { buildFinder } from "./finder.js";
import { bindKeys } from "./keys.js";
import { buildOutput } from "./output.js";
import { buildQueues } from "./queues.js";
import { buildRing } from "./ring.js";
import { recordings, trace } from "./run.js";
import { buildSource } from "./source.js";
import { buildTimeline, LENGTH } from "./timeline.js";
import { followFragment, jump, repaint } from "./view.js";

const { comparison } = trace;
const [subject] = recordings;

function timeTaken() {
  const [first, last] = [subject.events[0], subject.events.at(-1)];
  const isVirtual = first.isVirtual && first.run === last.run;
  return isVirtual ? `${virtualTime(last.ranAt - first.ranAt)} of virtual time` : lasting(LENGTH);
}

function showHeader() {
  const { count, crash, notice } = subject;
  document.title = trace.title;
  byId("title").textContent = trace.title;
  byId("summary").textContent = count ? `${plural(count, "event")} in ${timeTaken()}` : "";
  byId("title").title = trace.title;
  byId("notice").textContent = notice;
  byId("crash").textContent = crash ? `Ended with ${crash.summary}` : "";
  byId("crash").title = byId("crash").textContent;
  byId("crash").onclick = () => jump(subject.end, subject);
}

showHeader();
buildFailure();
if (!comparison) buildTimeline();
for (const build of [buildFinder, buildDetails, buildSource, buildRing, buildQueues, buildOutput]) {
  build();
}
bindKeys();
window.onhashchange = followFragment;
window.onresize = repaint;
matchMedia("(prefers-color-scheme: dark)").onchange = repaint;
if (!followFragment()) goToOpening();
