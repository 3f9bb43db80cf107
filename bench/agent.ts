import { statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { AGENT_BUNDLE, admin, BIN, startServer, WEB, writeConfig } from '../test/support/castellan.js';
import { scratch } from '../test/support/directory.js';
import { launch } from '../test/support/process.js';
import { megabytes } from './usage.js';

// The resident memory of an idle agent that has enrolled and listens on both sockets.

const SECONDS = Number(process.env.BENCH_SECONDS ?? 60);
const PROGRAMS = { 'castellan-agent.mjs': [AGENT_BUNDLE], 'castellan agent': [BIN, 'agent'] };

async function idleMemory(child: ReturnType<typeof launch>, name: string) {
  await sleep(SECONDS * 1000);
  const [idle, peak] = (['VmRSS', 'VmHWM'] as const).map((field) => megabytes(child.child.pid, field).toFixed(1));
  return `| ${name} | ${idle} | ${peak} |`;
}

const ca = await startServer(writeConfig());
const started = [];
try {
  const bare = launch(process.execPath, ['-e', 'setInterval(() => {}, 1000)']);
  started.push(bare);
  const rows = [idleMemory(bare, 'Node alone')];
  for (const [name, program] of Object.entries(PROGRAMS)) {
    const [out, token] = [scratch(), await admin(ca.config, 'token', 'create', '--id', WEB)];
    const sockets = ['--sds-socket', join(out, 'sds'), '--workload-api-socket', join(out, 'api')];
    const agent = launch(process.execPath, [
      ...program,
      '--server',
      ca.address,
      '--token',
      token,
      '--out',
      out,
      ...sockets,
    ]);
    started.push(agent);
    await agent.until(() => agent.output.stderr.includes('"enrolled"'));
    rows.push(idleMemory(agent, name));
  }
  console.log(`Node ${process.version}; the file is ${(statSync(AGENT_BUNDLE).size / 1e6).toFixed(1)} MB\n`);
  console.log(`| Program | RSS after ${SECONDS} s, MB | Peak, MB |\n|---|---|---|`);
  console.log((await Promise.all(rows)).join('\n'));
} finally {
  await Promise.all([...started, ca].map((program) => program.stop()));
}
