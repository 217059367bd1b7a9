// An app that uses eureka-js-client; tests/java/README.md has its commands.
"use strict";

const { once } = require("node:events");
const http = require("node:http");
const readline = require("node:readline");
const { parseArgs, promisify } = require("node:util");
const { Eureka } = require("eureka-js-client");

const { values: args } = parseArgs({
  options: {
    eureka: { type: "string" },
    name: { type: "string", default: "js-app" },
    port: { type: "string", default: "0" },
    interval: { type: "string", default: "30" },
    metadata: { type: "string", default: "{}" },
    delta: { type: "boolean", default: false },
  },
});

function describe(instance) {
  const { instanceId: id, hostName: host, port, status, metadata } = instance;
  return { id, host, port: port.$, status, metadata };
}

// The client has no load balancer, so this takes the instances in turn.
async function call(instances, { path = "/", times = 1 }) {
  if (instances.length === 0) throw new Error("no instances");
  const answers = {};
  for (let i = 0; i < times; i++) {
    const { host, port } = instances[i % instances.length];
    const answer = await (await fetch(`http://${host}:${port}${path}`)).text();
    answers[answer] = (answers[answer] ?? 0) + 1;
  }
  return { answers };
}

async function run(client, request) {
  const instances = () =>
    (request.vip
      ? client.getInstancesByVipAddress(request.vip)
      : client.getInstancesByAppId(request.name)
    ).map(describe);
  switch (request.op) {
    case "names": {
      const apps = client.cache.app;
      return { names: Object.keys(apps).filter((name) => apps[name].length > 0).sort() };
    }
    case "instances":
      return { instances: instances() };
    case "call":
      return call(instances(), request);
    default:
      throw new Error(`unknown op ${request.op}`);
  }
}

async function main() {
  if (!args.eureka) throw new Error("give --eureka=URL");
  const print = console.log;
  console.log = console.info = console.debug = console.error;
  process.env.NO_PROXY = "*";

  const server = http.createServer((_, response) => response.end(`${args.name}:${port}`));
  await once(server.listen(Number(args.port), "127.0.0.1"), "listening");
  const { port } = server.address();

  const client = new Eureka({
    shouldUseDelta: args.delta,
    eureka: {
      serviceUrls: { default: [`${args.eureka.replace(/\/$/, "")}/apps/`] },
      heartbeatInterval: args.interval * 1000,
      registryFetchInterval: args.interval * 1000,
    },
    instance: {
      app: args.name,
      instanceId: `localhost:${args.name}:${port}`,
      hostName: "localhost",
      ipAddr: "127.0.0.1",
      port: { $: port, "@enabled": "true" },
      vipAddress: args.name,
      dataCenterInfo: {
        "@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo",
        name: "MyOwn",
      },
      metadata: JSON.parse(args.metadata),
    },
  });
  await promisify(client.start).call(client);
  print("READY", JSON.stringify({ port }));
  for await (const line of readline.createInterface({ input: process.stdin })) {
    try {
      print(JSON.stringify(await run(client, JSON.parse(line))));
    } catch (error) {
      print(JSON.stringify({ error: String(error) }));
    }
  }
  await promisify(client.stop).call(client);
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
