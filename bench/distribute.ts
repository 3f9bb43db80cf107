import { renameSync } from 'node:fs';
import { availableParallelism, cpus, loadavg } from 'node:os';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { accessStatus } from '../src/admin/access/status.js';
import { followEnvoyConfig } from '../src/agent/envoy/follow.js';
import { newFeed } from '../src/agent/identity/feed.js';
import { requireRecord } from '../src/ca/continuity/creation.js';
import { createJoinToken } from '../src/enrolment/join-tokens.js';
import { EnvoyState } from '../src/generated/castellan/v1/access.js';
import { authorization, from, on, principal, STRICT, to, yamlOf } from '../test/access/manifests.js';
import { http, idOf, machine } from '../test/distribution/manifests.js';
import { startServer, writeConfig } from '../test/support/castellan.js';
import { removeScratch, scratch, writeFiles } from '../test/support/directory.js';
import { openTestCore, stopEmbedded, testContext } from '../test/support/embedded.js';
import { killLeftovers, waitFor } from '../test/support/process.js';

// Times a change of policy from the rename of its file to its arrival at the last agent: `npm run bench:distribute`.

const { values } = parseArgs({
  options: { agents: { type: 'string', default: '1000' }, runs: { type: 'string', default: '5' } },
});
const TEAM = 20;
const REQUEST_PAUSE = 50;
const PATIENCE = 120_000;

const machines = Array.from({ length: Number(values.agents) }, (_, index) => ({
  name: `m${index % TEAM}`,
  namespace: `team-${Math.floor(index / TEAM)}`,
  index,
}));

/** Each serves one port, calls up to three others of its team, and has an ALLOW policy of its own. */
function manifestsOf({ name, namespace, index }) {
  const n = index % TEAM;
  const calls = [n - 1, n - 2, n - 3].filter((m) => m >= 0).map((m) => [`m${m}`, http(8000 + m)]);
  const callers = from({ principals: [n + 1, n + 2, n + 3].map((m) => principal(`m${m}`, namespace)) });
  return [
    machine(name, { namespace, address: `127.1.${index >> 8}.${index & 255}`, ports: [http(8000 + n)], calls }),
    authorization(`${namespace}/${name}`, { ...on(name), rules: [callers] }),
  ];
}

const policy = scratch({ 'strict.yaml': yamlOf(STRICT) });
for (const each of machines) writeFiles(policy, { [`${each.namespace}/${each.name}.yaml`]: yamlOf(manifestsOf(each)) });
const stopping = new AbortController();
const stops = [];

/** The agent's own loop and client, with its own key, SVID and connection. It has neither files nor an Envoy. */
async function startAgent(ca, roots: string, token: string) {
  const identity = newFeed();
  identity.set(await ca.request({ token, roots }));
  const agent = { installed: undefined, json: '', at: 0 };
  const own = new AbortController();
  const parts = {
    identity,
    enrolment: { call: (_held, task) => task({ server: ca.address, roots }) },
    askEnvoy: async () => ({ state: EnvoyState.ENVOY_STATE_ACCEPTED, detail: '' }),
    directory: {
      installed: () => agent.installed,
      install: async (version, json) =>
        void Object.assign(agent, { installed: { version }, json, at: performance.now() }),
    },
  };
  const stop = followEnvoyConfig(parts, { ...testContext(), signal: own.signal });
  stops.push(() => {
    own.abort();
    return stop();
  });
  return agent;
}

/** One after another, each over a new connection. */
async function requestCertificates(ca, roots: string, requests) {
  for (; !stopping.signal.aborted; await sleep(REQUEST_PAUSE)) {
    const began = performance.now();
    const [{ status }] = await Promise.allSettled([ca.request({ token: 'web-token', roots })]);
    requests.push({ failed: status === 'rejected', took: performance.now() - began });
  }
}

try {
  const ca = await startServer(writeConfig({ access: { directories: [policy] } }));
  const core = await openTestCore({ dataDir: join(dirname(ca.config), 'castellan-data') });
  const [roots, { current }] = [await ca.text('/bundle.pem'), await requireRecord(core)];
  const agents = [];
  for (const { name, namespace } of machines) {
    const terms = { id: idOf(name, namespace), pins: current.anchors, createdAt: Date.now(), uses: 1 };
    agents.push(
      await startAgent(ca, roots, await createJoinToken(core.store, { ...terms, expiresAt: Date.now() + 1e6 })),
    );
  }
  const allCurrent = () =>
    waitFor(async () => {
      await sleep(1000);
      return (await accessStatus(core)).machines.filter(({ state }) => state === 'current').length === agents.length;
    }, PATIENCE);
  await allCurrent();

  console.log(
    `Node ${process.version}, ${availableParallelism()} cores of ${cpus()[0].model}; ${agents.length} agents\n`,
  );
  console.log(
    '| First agent | Last agent | Certificate requests | Failed | Slowest | Load average |\n|---|---|---|---|---|---|',
  );
  const requests = [];
  const requesting = requestCertificates(ca, roots, requests);
  for (let run = 0; run < Number(values.runs); run++) {
    const path = `/denied-${run}`;
    writeFiles(policy, {
      '.draft': yamlOf(authorization('istio-system/deny', { action: 'DENY', rules: [to({ paths: [path] })] })),
    });
    const began = performance.now();
    renameSync(join(policy, '.draft'), join(policy, 'deny.yaml'));
    const late = () => agents.filter(({ at }) => at < began).length;
    await waitFor(() => late() === 0, PATIENCE).catch(() => {
      throw new Error(`${late()} of ${agents.length} agents did not get the change within ${PATIENCE / 1000} s`);
    });
    if (!agents.every(({ json }) => json.includes(path))) throw new Error('an agent got a config without the change');
    const arrivals = agents.map(({ at }) => (at - began) / 1000);
    await sleep(3000);
    await allCurrent();
    if (run === Number(values.runs) - 1) await Promise.all([stopping.abort(), requesting]);
    const done = requests.splice(0);
    const cells = [
      `${Math.min(...arrivals).toFixed(1)} s`,
      `${Math.max(...arrivals).toFixed(1)} s`,
      done.length,
      done.filter(({ failed }) => failed).length,
      `${Math.max(...done.map(({ took }) => took)).toFixed(0)} ms`,
      loadavg()[0].toFixed(1),
    ];
    console.log(`| ${cells.join(' | ')} |`);
  }
} finally {
  stopping.abort();
  await Promise.all(stops.map((stop) => stop()));
  await stopEmbedded();
  await killLeftovers();
  removeScratch();
}
