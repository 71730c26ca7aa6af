// The other end of a connection.
//   node peer.js serve              Echoes one connection. Prints its port first.
//   node peer.js send PORT BYTES    Sends random bytes. Prints what it sent and got back.
// With --tls first, it uses server.pem and authority.pem from the working directory.
"use strict";
const crypto = require("node:crypto");
const fs = require("node:fs");
const { Readable } = require("node:stream");

const secure = process.argv[2] === "--tls";
const net = require(secure ? "node:tls" : "node:net");
const pem = (name) => (secure ? fs.readFileSync(`${name}.pem`) : undefined);

function serve() {
  const server = net.createServer({ key: pem("server"), cert: pem("server") }, (socket) => {
    server.close();
    socket.pipe(socket);
  });
  server.listen(0, "127.0.0.1", () => console.log(server.address().port));
}

function send(port, size) {
  const sent = crypto.createHash("sha256");
  const received = crypto.createHash("sha256");
  function* chunks() {
    for (let left = size; left > 0; left -= 100_000) {
      const chunk = crypto.randomBytes(Math.min(left, 100_000));
      sent.update(chunk);
      yield chunk;
    }
  }
  const socket = net.connect({ port, host: "127.0.0.1", ca: pem("authority") });
  Readable.from(chunks()).pipe(socket);
  socket.on("data", (chunk) => received.update(chunk));
  socket.on("close", () => {
    const report = { sent: sent.digest("hex"), received: received.digest("hex") };
    console.log(JSON.stringify({ ...report, size: socket.bytesRead }));
  });
}

const [role, ...numbers] = process.argv.slice(secure ? 3 : 2);
({ serve, send })[role](...numbers.map(Number));
