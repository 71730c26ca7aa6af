// The twin of `_why/_sharing.py`, which has the reasons.

export const waitedIn = (step) => step.recording.texts[step.waitedIn] ?? "";

const sharings = new Map();
const wakerOf = (step) =>
  ["event", "lock"].includes(step.wake) ? step.recording.at(step.queuedBy) : null;

export function sharingOf(recording) {
  if (sharings.has(recording)) return sharings.get(recording);
  const sharing = { contested: new Set(), seenInFull: new Set(), providers: new Map() };
  const all = recording.events
    .filter((step) => !["", "lock"].includes(waitedIn(step)))
    .map((step) => ({ call: recording.at(step.previous) ?? recording.events[0], step }));
  for (const [target, uses] of Map.groupBy(all, (use) => use.step.waitedOn)) {
    uses.sort((one, other) => one.call.index - other.call.index);
    if (waitedIn(uses[0].step) === "event") {
      noteEvent(uses, sharing.providers);
      continue;
    }
    if (hasRivals(uses)) sharing.contested.add(target);
    if (!isSeenInFull(uses)) continue;
    sharing.seenInFull.add(target);
    if (!sharing.contested.has(target)) noteChannel(uses, sharing.providers);
  }
  sharings.set(recording, sharing);
  return sharing;
}

function hasRivals(uses) {
  const [givers, takers] = [new Set(), new Set()];
  for (const { step } of uses) {
    const [own, other] = waitedIn(step) === "send" ? [givers, takers] : [takers, givers];
    own.add(step.task);
    const waker = wakerOf(step);
    if (waker) other.add(waker.task || -1 - (waker.series ?? waker.serial));
  }
  return givers.size > 1 || takers.size > 1;
}

function noteEvent(uses, providers) {
  const [setter, other] = new Set(uses.map((use) => wakerOf(use.step)).filter(Boolean));
  if (!setter || other) return;
  for (const { call, step } of uses) {
    if (step.wake === "passed" && setter.index < call.index) providers.set(step, setter);
  }
}

function noteChannel(uses, providers) {
  const sends = uses.filter((use) => waitedIn(use.step) === "send");
  const receives = uses.filter((use) => waitedIn(use.step) === "receive");
  const note = (giver, taker) => {
    if (taker?.step.wake !== "passed" || giver.call.index >= taker.call.index) return;
    providers.set(taker.step, giver.call);
  };
  for (const [n, send] of sends.entries()) note(send, receives[n]);
  const full = sends.find((use) => use.step.wake === "event");
  if (!full) return;
  const later = sends.slice(full.step.backlog - 1);
  for (const [n, receive] of receives.entries()) note(receive, later[n]);
}

function isSeenInFull(uses) {
  let backlog = 0;
  return uses.every(({ step }) => {
    backlog += waitedIn(step) === "send" ? 1 : -1;
    return ["send", "receive"].includes(waitedIn(step)) && step.backlog === backlog;
  });
}
