// node on_node.js WORKLOAD COUNT prints the work done and its CPU seconds, after a warm-up.
'use strict';
const net = require('net');

const CONNECTIONS = 100;
const nothing = () => {};

const relay = (schedule, inFlight) => (count, finish) => {
  let done = 0;
  const step = () => {
    if (++done <= count - inFlight) schedule(step);
    else if (done === count) finish(done);
  };
  for (let i = 0; i < inFlight; i++) schedule(step);
};

const workloads = {
  tick_chain: relay(process.nextTick, 1),
  ticks_in_flight: relay(process.nextTick, 1000),
  immediate_chain: relay(setImmediate, 1),
  immediates_in_flight: relay(setImmediate, 1000),
  promise_chain: relay((step) => Promise.resolve().then(step), 1),

  timers_fired(count, finish) {
    let done = 0;
    const add = () => { if (++done === count) finish(done); };
    for (let i = 0; i < count; i++) setTimeout(add, 1 + (i % 20));
  },

  timers_cleared(count, finish) {
    const timers = Array.from({ length: count }, (_, i) => setTimeout(nothing, 1 + (i % 20)));
    timers.forEach(clearTimeout);
    finish(timers.length);
  },

  refresh(count, finish) {
    const timer = setTimeout(nothing, 60000);
    for (let i = 0; i < count; i++) timer.refresh();
    clearTimeout(timer);
    finish(count);
  },

  async await_promise(count, finish) {
    let done = 0;
    for (let i = 0; i < count; i++) done += await new Promise((r) => process.nextTick(r, 1));
    finish(done);
  },

  echo(count, finish) {
    let done = 0;
    const server = net.createServer((peer) => peer.on('data', (data) => peer.write(data)));
    const client = () => {
      let left = count / CONNECTIONS;
      const connection = net.connect(server.address().port, '127.0.0.1');
      connection.on('data', (data) => {
        if (--left) connection.write(data);
        else connection.end();
        if (++done === count) server.close(() => finish(done));
      });
      connection.write(Buffer.alloc(32));
    };
    server.listen(0, '127.0.0.1', () => Array.from({ length: CONNECTIONS }, client));
  },
};

async function main(name, count) {
  if (!(name in workloads)) return;
  const run = (size) => new Promise((finish) => workloads[name](size, finish));
  await run(count / 10);
  const before = process.cpuUsage();
  const done = await run(count);
  const { user, system } = process.cpuUsage(before);
  console.log(done, (user + system) / 1e6);
}

main(process.argv[2], Number(process.argv[3]));
