// The twin of `_why/_swaps.py`, which has the reasons.
import { CLOSE_CALL } from "./why-history.js";
import { programAround } from "./why-model-program.js";
import { TrioModel } from "./why-model-trio.js";

export const USUAL_STALL = 2000;

const RANDOM_TRIES = 10;
const SMALL_PROGRAM = 1000;
const MODEL_BUDGET = 30_000;

export function findSwap(a, b, origin) {
  const program = programAround(a, b, origin);
  let spent = 0;
  for (const timing of program ? timingsFor(program) : []) {
    const model = new TrioModel(program, timing);
    if (model.swaps(MODEL_BUDGET - spent)) return timing;
    spent += model.work;
    if (spent > MODEL_BUDGET) break;
  }
  return null;
}

function* timingsFor(program) {
  const lastSeed = program.events.length < SMALL_PROGRAM ? RANDOM_TRIES : 0;
  const lags = program.hasSteps ? [0, 1, 2] : [0];
  for (const lag of lags) {
    yield { stall: 0, lag, seed: 0 };
    for (let seed = 0; seed <= lastSeed; seed++) yield { stall: USUAL_STALL, lag, seed };
  }
  for (let seed = 0; seed <= lastSeed; seed++) yield { stall: CLOSE_CALL, lag: 0, seed };
  if (program.isTaskAgainstLoop) return;
  for (const lag of lags.slice(1)) yield { stall: CLOSE_CALL, lag, seed: 0 };
}
