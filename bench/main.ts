import { spawnSync } from 'node:child_process';
import { cpus, networkInterfaces, totalmem } from 'node:os';
import { lazy } from '../src/runtime/once.js';
import { removeScratch } from '../test/support/directory.js';
import { buildGo } from '../test/support/interop.js';
import { killLeftovers } from '../test/support/process.js';
import { fromConda } from '../test/support/programs.js';
import { coldStart, withKubernetes, withTokens } from './compare.js';
import { largeIndex, largeLedger, memory, startUp } from './endure.js';
import { startMesh } from './mesh.js';
import { printVerdicts } from './report.js';
import { helm } from './servers.js';

// npm run bench [-- CASE...]. See docs/internals/benchmarks.md.

let meshStarted = false;
const mesh = lazy(() => {
  meshStarted = true;
  return startMesh(Number(process.env.BENCH_PODS ?? 10_000));
});

/** In the order that they run: those that need no API server come before one is started. */
const CASES = {
  start: startUp,
  tokens: withTokens,
  memory,
  ledger: largeLedger,
  kubernetes: async () => withKubernetes(await mesh()),
  cold: async () => coldStart(await mesh()),
  index: async () => largeIndex(await mesh()),
};

const asked = process.argv.slice(2);
const chosen = asked.includes('all')
  ? Object.keys(CASES)
  : asked.length > 0
    ? asked
    : ['start', 'tokens', 'kubernetes', 'cold'];
const unknown = chosen.find((name) => !Object.hasOwn(CASES, name));
if (unknown) {
  console.error(`there is no case ${unknown}; choose from ${Object.keys(CASES).join(', ')}, or all`);
  process.exit(2);
}

try {
  const hasNetwork = Object.values(networkInterfaces()).some((addresses) =>
    addresses.some(({ internal }) => !internal),
  );
  if (process.env.ISTIO_BIN && hasNetwork) {
    // istiod runs only where there is nothing but loopback, so whatever must be fetched is fetched first.
    await Promise.all([buildGo('load'), buildGo('baseline'), fromConda('vault', 'vault'), helm()]);
    process.exitCode = spawnSync('tsx', ['test/support/isolated.ts', 'tsx', 'bench/main.ts', ...chosen], {
      stdio: 'inherit',
    }).status;
  } else {
    console.log(
      `${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}`,
    );
    if (!process.env.ISTIO_BIN) console.log('ISTIO_BIN is not set, so istiod is left out.');
    for (const [name, run] of Object.entries(CASES)) if (chosen.includes(name)) await run();
    printVerdicts();
  }
} finally {
  if (meshStarted)
    await mesh().then(
      ({ stop }) => stop(),
      () => {},
    );
  await killLeftovers();
  removeScratch();
}
