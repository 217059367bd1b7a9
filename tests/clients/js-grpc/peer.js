// A caller that uses gRPC's xDS plug-in. It speaks the line protocol of tests/java/README.md.
"use strict";

const readline = require("node:readline");
const grpc = require("@grpc/grpc-js");
const xds = require("@grpc/grpc-js-xds");

const DEADLINE_MS = 120_000;
// A short google.protobuf.StringValue is a tag, a length and the text.
const TEXT_OFFSET = 2;

/** @typedef {{target: string, times: number, headers: Record<string, string>}} Request */
/** @typedef {{answer?: string, failure?: string}} Outcome */

/** @type {Map<string, grpc.Client>} */
const clients = new Map();

/** @param {string} target */
function clientOf(target) {
  const client = clients.get(target) ?? new grpc.Client(target, grpc.credentials.createInsecure());
  clients.set(target, client);
  return client;
}

/**
 * @param {Request} request
 * @returns {Promise<Outcome>}
 */
function call({ target, headers }) {
  return new Promise((resolve) => {
    clientOf(target).makeUnaryRequest(
      "/zoocar.Backend/Who",
      (bytes) => bytes,
      (bytes) => bytes.subarray(TEXT_OFFSET).toString(),
      Buffer.alloc(0),
      grpc.Metadata.fromHttp2Headers(headers),
      { deadline: Date.now() + DEADLINE_MS },
      (error, answer) => resolve(error ? { failure: error.message } : { answer }),
    );
  });
}

async function main() {
  xds.register();
  console.log("READY {}");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    /** @type {Request} */
    const request = JSON.parse(line);
    const calls = await Promise.all(Array.from({ length: request.times }, () => call(request)));
    console.log(JSON.stringify({ calls }));
  }
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
