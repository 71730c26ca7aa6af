// Small net programs. scenarios.py has the same ones, line for line.
// Usage: node scenarios.js, in an empty folder.
"use strict";
const fs = require("node:fs");
const net = require("node:net");
const { code, done, failed, log, runAll, say, watch } = require("./harness.js");

const HOST = "127.0.0.1";
const BIG = Buffer.alloc(32 << 20);

// A server that takes one connection, s, from a client, c.
function pair(onServer, onClient, { halfOpen = false, read = true } = {}) {
  const server = net.createServer({ allowHalfOpen: halfOpen }, (s) => {
    log("connection");
    server.close(say("server close"));
    onServer(watch("s", s, read));
  });
  server.listen(0, HOST, () => onClient(watch("c", net.connect(server.address().port, HOST))));
}

const nothing = () => {};

const scenarios = {
  listen_on_an_address() {
    const server = net.createServer().listen(0, HOST, () => {
      log("listening");
      server.close(say("close"));
    });
    log(server.address() ? "bound" : "unbound");
    process.nextTick(() => log("tick", server.address() ? "bound" : "unbound"));
    queueMicrotask(say("microtask"));
  },

  listen_on_a_path() {
    const server = net.createServer().listen("a.sock", () => {
      log("listening");
      server.close(say("close"));
      log(fs.existsSync("a.sock") ? "file" : "no file");
    });
    log(fs.existsSync("a.sock") ? "file" : "no file");
    process.nextTick(say("tick"));
  },

  listen_on_a_name() {
    const server = net.createServer().listen(0, "localhost", () => {
      log("listening");
      server.close(say("close"));
    });
    queueMicrotask(say("microtask"));
  },

  address_in_use() {
    const first = net.createServer().listen(0, HOST, () => {
      const second = net.createServer().listen(first.address().port, HOST);
      second.on("error", done("error")).on("close", say("close"));
      process.nextTick(say("tick"));
      queueMicrotask(say("microtask"));
      setImmediate(() => first.close());
    });
  },

  close_twice() {
    const server = net.createServer().listen(0, HOST, () => {
      server.on("close", say("close"));
      server.close(failed("first"));
      server.close(failed("second"));
    });
  },

  early_write() {
    pair(
      (s) => s.on("data", () => s.end()),
      (c) => c.write("early", done("written")),
    );
  },

  one_connection_per_iteration() {
    let left = 3;
    const server = net.createServer((s) => {
      log("connection");
      setImmediate(say("immediate"));
      s.destroy();
      if (!--left) server.close();
    });
    server.listen(0, HOST, () => {
      for (const n of [1, 2, 3]) net.connect(server.address().port, HOST, say("connect", n));
    });
  },

  refused() {
    const server = net.createServer().listen(0, HOST, () => {
      const c = watch("c", net.connect(server.address().port, HOST));
      server.close();
      c.on("error", () => setImmediate(say("immediate")));
    });
  },

  no_such_path() {
    watch("c", net.connect("missing.sock"));
    process.nextTick(say("tick"));
    setImmediate(say("immediate"));
  },

  whole_write() {
    pair(nothing, (c) =>
      c.on("ready", () => {
        log(c.write("x", done("written")) ? "room" : "full");
        process.nextTick(say("tick"));
        queueMicrotask(say("microtask"));
        setImmediate(() => c.destroy());
      }),
    );
  },

  partial_write() {
    pair(
      (s) => s.resume(),
      (c) =>
        c.on("ready", () => {
          const written = () => {
            log("written");
            c.end();
          };
          log(c.write(BIG, written) ? "room" : "full");
        }),
      { read: false },
    );
  },

  end_with_data() {
    pair(nothing, (c) => c.on("ready", () => c.end("bye", done("ended"))));
  },

  end_before_connecting() {
    pair(nothing, (c) => c.end("bye", done("ended")));
  },

  half_open() {
    const onServer = (s) =>
      s.on("end", () =>
        setTimeout(() => {
          log(s.writable ? "writable" : "not writable");
          s.end("late");
        }, 20),
      );
    pair(onServer, (c) => c.end(), { halfOpen: true });
  },

  nobody_reading() {
    const later = (s) => () => {
      log("resuming");
      s.on("data", (data) => log("s data", data));
    };
    let accepted;
    pair(
      (s) => (accepted = s),
      (c) => c.end("unread", () => setTimeout(later(accepted), 20)),
      { read: false },
    );
  },

  nobody_reading_and_no_data() {
    pair(nothing, (c) => c.end(), { read: false });
  },

  destroy() {
    pair(nothing, (c) =>
      c.on("ready", () => {
        log(c.destroy().destroyed ? "destroyed" : "alive");
        setImmediate(say("immediate"));
      }),
    );
  },

  destroy_with_an_error() {
    pair(nothing, (c) =>
      c.on("ready", () => {
        c.destroy(new Error("first")).destroy(new Error("second"));
        process.nextTick(say("tick"));
      }),
    );
  },

  write_after_end() {
    pair(nothing, (c) =>
      c.on("ready", () => log(c.end().write("x", failed("written")) ? "room" : "full")),
    );
  },

  write_after_destroy() {
    pair(nothing, (c) =>
      c.on("ready", () => log(c.destroy().write("x", failed("written")) ? "room" : "full")),
    );
  },

  write_inside_end() {
    pair(
      (s) => s.on("end", () => s.write("last", done("written"))),
      (c) => c.end(),
    );
  },

  write_after_the_peers_end() {
    pair(
      (s) => s.on("close", () => log(s.write("x", done("written")) ? "room" : "full")),
      (c) => c.end(),
    );
  },

  reset() {
    pair(
      (s) => s.write("hello"),
      (c) => c.on("data", () => c.resetAndDestroy()),
    );
  },

  write_before_a_reset_is_noticed() {
    let accepted;
    pair(
      (s) => (accepted = s),
      (c) =>
        c.on("ready", () => {
          c.resetAndDestroy();
          log(accepted.write("x", done("written")) ? "room" : "full");
        }),
    );
  },

  idle_timeout() {
    pair(
      (s) => s.setTimeout(20, () => s.end("idle")),
      nothing,
    );
  },

  pause_and_resume() {
    const onServer = (s) => {
      s.on("pause", say("s pause")).on("resume", say("s resume")).pause();
      const check = () => {
        if (!s.bytesRead) return setImmediate(check);
        s.resume();
        log("resumed");
        s.end();
      };
      check();
    };
    pair(onServer, (c) => c.write("held"));
  },

  pipe() {
    pair(
      (s) => s.on("pipe", say("s pipe")).on("unpipe", say("s unpipe")).pipe(s),
      (c) => c.on("data", () => c.end()).write("echo"),
    );
  },

  unix_echo() {
    const server = net.createServer((s) => {
      server.close(say("server close"));
      watch("s", s).on("data", (data) => s.write(data));
    });
    server.listen("echo.sock", () => {
      const c = watch("c", net.connect("echo.sock"));
      c.on("data", () => c.end()).write("echo");
    });
  },
};

runAll(scenarios);
