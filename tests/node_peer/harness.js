// What the scenarios share.
"use strict";
const fs = require("node:fs");

const EVENTS = ["connect", "ready", "end", "finish", "drain", "timeout"];
let lines;

const log = (...words) => lines.push(words.join(" "));
const say = (...words) => () => log(...words);
const code = (error) => (error ? error.code || error.message : "ok");
const done = (label) => (error) => log(label, code(error));
const failed = (label) => (error) => log(label, error ? "failed" : "ok");

function watch(who, socket, read = true) {
  for (const name of EVENTS) socket.on(name, say(who, name));
  socket.on("error", (error) => log(who, "error", code(error)));
  socket.on("close", (hadError) => log(who, "close", hadError ? "with error" : "cleanly"));
  if (read) socket.on("data", (data) => log(who, "data", data));
  return socket;
}

// Each runs when the one before has left the loop empty. Prints {name: [event, ...]} as JSON.
function runAll(scenarios) {
  const results = {};
  const waiting = Object.keys(scenarios);
  process.on("beforeExit", () => {
    const name = waiting.shift();
    if (name === undefined) return fs.writeSync(1, JSON.stringify(results));
    lines = results[name] = [];
    // From a timer, which comes just before pending and poll, as the main script does.
    setTimeout(scenarios[name], 1);
  });
}

module.exports = { code, done, failed, log, runAll, say, watch };
