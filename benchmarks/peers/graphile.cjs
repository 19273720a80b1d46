// Graphile Worker, on jobs that do nothing. Prints {"add": {setting: rate}, "consume": {...}}.
const assert = require("node:assert");
const { Logger, makeWorkerUtils, run } = require("graphile-worker");

const connectionString = process.argv[2];
const logger = new Logger(() => () => {});
const COUNT = 30_000;

async function perSecond(work) {
  const start = performance.now();
  await work();
  return (1000 * COUNT) / (performance.now() - start);
}

async function round(utils, bulk, concurrency, fetched) {
  const query = (text) => utils.withPgClient((client) => client.query(text));
  const jobs = Array.from({ length: COUNT }, (_, n) => ({ identifier: "note", payload: { n } }));
  await query("truncate graphile_worker._private_jobs");
  const add = await perSecond(async () => {
    for (let first = 0; first < COUNT; first += bulk) {
      // Unlike addJobs, this does not have each job sent back.
      await query({
        text: `select count(*) from graphile_worker.add_jobs((select array_agg(spec)
          from json_populate_recordset(null::graphile_worker.job_spec, $1) as spec))`,
        values: [JSON.stringify(jobs.slice(first, first + bulk))],
      });
    }
  });
  await query("vacuum analyze graphile_worker._private_jobs");

  const seen = new Set();
  let resolve;
  const finished = new Promise((given) => (resolve = given));
  const taskList = { note: ({ n }) => void (seen.add(n).size === COUNT && resolve()) };
  const worker = {
    concurrentJobs: concurrency,
    maxPoolSize: 25,
    localQueue: { size: fetched },
    completeJobBatchDelay: 0,
  };
  let runner;
  const consume = await perSecond(async () => {
    runner = await run({ connectionString, logger, taskList, preset: { worker } });
    await finished;
  });
  await runner.stop();
  assert.equal((await query("select from graphile_worker._private_jobs")).rowCount, 0);
  return [add, consume];
}

async function main() {
  const utils = await makeWorkerUtils({ connectionString, logger });
  const rates = { add: {}, consume: {} };
  await round(utils, 1000, 24, 500); // For the JIT.
  // Its own guide to performance has 24 handlers, for which 500 jobs are fetched at once.
  for (const [bulk, concurrency, fetched] of [[500, 1, 500], [1000, 24, 500], [10_000, 100, 2500]]) {
    [rates.add[bulk], rates.consume[concurrency]] = await round(utils, bulk, concurrency, fetched);
  }
  await utils.release();
  console.log(JSON.stringify(rates));
}

main();
