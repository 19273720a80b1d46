// BullMQ for Node, on jobs that do nothing. Prints {"add": {setting: rate}, "consume": {...}}.
const assert = require("node:assert");
const { Queue, Worker } = require("bullmq");

const { hostname: host, port } = new URL(process.argv[2]);
const connection = { host, port: Number(port) };
const COUNT = 10_000;

async function perSecond(work) {
  const start = performance.now();
  await work();
  return (1000 * COUNT) / (performance.now() - start);
}

async function round(bulk, concurrency) {
  // Nothing is kept that BullMQ can be told not to keep.
  const queue = new Queue("q", { connection, streams: { events: { maxLen: 1 } } });
  await queue.waitUntilReady();
  const opts = { removeOnComplete: true };
  const jobs = Array.from({ length: COUNT }, (_, n) => ({ name: `key-${n}`, data: {}, opts }));
  const add = await perSecond(async () => {
    for (let first = 0; first < COUNT; first += bulk) {
      await queue.addBulk(jobs.slice(first, first + bulk));
    }
  });

  const seen = new Set();
  const options = { connection, concurrency, autorun: false };
  const worker = new Worker("q", async (job) => void seen.add(job.name), options);
  await worker.waitUntilReady();
  let completed = 0;
  const consume = await perSecond(
    () =>
      new Promise((resolve) => {
        worker.on("completed", () => ++completed === COUNT && resolve());
        worker.run();
      }),
  );
  await worker.close();
  assert.deepEqual([seen.size, await queue.count()], [COUNT, 0]);
  await queue.close();
  return [add, consume];
}

async function main() {
  const rates = { add: {}, consume: {} };
  await round(1000, 100); // For the JIT.
  for (const [bulk, concurrency] of [[100, 1], [250, 10], [500, 50], [1000, 100], [2500, 500]]) {
    [rates.add[bulk], rates.consume[concurrency]] = await round(bulk, concurrency);
  }
  console.log(JSON.stringify(rates));
}

main();
