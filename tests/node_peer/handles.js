// Small programs of TLS, datagrams, children and signals. handles.py has the same ones.
// Usage: node handles.js, in a folder that has server.pem and authority.pem.
"use strict";
const { execFile, spawn } = require("node:child_process");
const dgram = require("node:dgram");
const fs = require("node:fs");
const net = require("node:net");
const tls = require("node:tls");
const { code, done, failed, log, runAll, say, watch } = require("./harness.js");

const HOST = "127.0.0.1";
const ca = fs.readFileSync("authority.pem");
const key = fs.readFileSync("server.pem");

function tlsPair(onServer, onClient, { halfOpen = false, name = "localhost" } = {}) {
  const server = tls.createServer({ key, cert: key, allowHalfOpen: halfOpen }, (s) => {
    log("s connection");
    server.close();
    onServer(watch("s", s));
  });
  server.listen(0, HOST, () => {
    const c = tls.connect({ port: server.address().port, host: HOST, ca, servername: name });
    onClient(watch("c", c).on("secureConnect", say("c secure")));
  });
}

function udp(who) {
  const socket = dgram.createSocket("udp4");
  for (const name of ["listening", "connect", "close"]) socket.on(name, say(who, name));
  socket.on("error", (error) => log(who, "error", code(error)));
  return socket.on("message", (data) => log(who, "message", data));
}

function child(script, stdio = "pipe", program = "sh") {
  const p = spawn(program, ["-c", script], { stdio }).on("spawn", say("child spawn"));
  p.on("error", (error) => log("child error", code(error)));
  for (const name of ["exit", "close"]) {
    p.on(name, (status, signal) => log("child", name, status ?? signal));
  }
  p.stdout?.on("data", (data) => log("stdout data", data)).on("end", say("stdout end"));
  return p;
}

runAll({
  tls_echo() {
    tlsPair(
      (s) => s.pipe(s),
      (c) => c.on("data", () => c.end()).write("early", done("c written")),
    );
  },

  tls_half_open() {
    tlsPair(
      (s) => s.on("end", () => setImmediate(() => s.end("late"))),
      (c) => c.end("question"),
      { halfOpen: true },
    );
  },

  tls_server_ends_first() {
    tlsPair((s) => s.end("bye"), () => {});
  },

  tls_destroy() {
    tlsPair(
      (s) => s.on("data", () => s.destroy()),
      (c) => c.write("x"),
    );
  },

  tls_unknown_authority() {
    const server = tls.createServer({ key, cert: key }, say("s connection"));
    server.on("tlsClientError", () => (log("s client error"), server.close()));
    server.listen(0, HOST, () => {
      const c = tls.connect(server.address().port, HOST, say("c secure"));
      c.on("connect", say("c connect")).on("error", failed("c error"));
      c.on("close", (hadError) => log("c close", hadError ? "with error" : "cleanly"));
    });
  },

  abort_while_connecting() {
    const server = net.createServer().listen(0, HOST, () => {
      const controller = new AbortController();
      const c = net.connect({ port: server.address().port, host: HOST, signal: controller.signal });
      c.on("connect", say("connect")).on("error", (error) => log("error", error.name));
      c.on("close", (hadError) => (log("close", hadError ? "with error" : "cleanly"), server.close()));
      controller.abort();
      log("aborted");
      setImmediate(say("immediate"));
    });
  },

  udp_bind_and_close() {
    const a = udp("a").bind(0, HOST, () => {
      a.close();
      log("closing");
      process.nextTick(say("tick"));
    });
    log("binding");
    queueMicrotask(say("microtask"));
  },

  udp_address_in_use() {
    const a = udp("a").bind(0, HOST, () => {
      const b = udp("b").bind(a.address().port, HOST);
      b.on("error", () => (b.close(), a.close()));
    });
  },

  udp_burst() {
    const b = udp("b");
    const a = udp("a").bind(0, HOST, () => {
      for (const word of ["x", "y", "z"]) b.send(word, a.address().port, HOST, done(`sent ${word}`));
      setImmediate(() => (log("immediate"), a.close(), b.close()));
    });
    a.on("message", () => process.nextTick(say("tick")));
  },

  udp_refused() {
    const a = udp("a").bind(0, HOST, () => {
      const b = udp("b");
      b.connect(a.address().port, HOST, () => a.close(() => b.send("x", done("sent"))));
      b.on("error", () => b.close());
    });
  },

  child_without_pipes() {
    child("exit 3", "ignore").on("exit", () => process.nextTick(say("tick")));
  },

  child_killed() {
    const p = child("exec sleep 100", "ignore").on("spawn", () => p.kill());
  },

  child_missing() {
    child("", "ignore", "/no/such/program");
  },

  child_answers() {
    const p = child("printf asking; read answer");
    p.stdout.on("data", () => p.stdin.end("yes\n"));
  },

  child_outlived_by_its_pipe() {
    const p = child("exec 3<&0; (cat <&3; printf last) &");
    p.on("exit", () => setImmediate(say("child immediate")));
  },

  signal_twice() {
    const a = udp("a").bind(0, HOST, () => a.send("x", a.address().port, HOST, sent));
    let heard = 0;
    function onSignal() {
      log("signal");
      process.nextTick(say("tick"));
      if (++heard === 1) return setImmediate(() => (log("immediate"), raise()));
      process.off("SIGUSR2", onSignal);
      a.close();
    }
    const raise = () => process.kill(process.pid, "SIGUSR2");
    const sent = () => (raise(), log("raised"));
    process.on("SIGUSR2", onSignal);
  },

  signal_holds_nothing() {
    process.on("SIGWINCH", say("signal"));
    log("listening");
  },

  exec_file_fails() {
    execFile("sh", ["-c", "printf out; exit 2"], (error, stdout) => log(error.code, stdout));
  },
});
