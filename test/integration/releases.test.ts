import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, test } from 'vitest';
import { writeCertificates } from '../../src/pki/certificate.js';
import { writePrivateKey } from '../../src/pki/signer.js';
import {
  AGENT_BUNDLE,
  API,
  admin,
  adminJson,
  type Server,
  startServer,
  WEB,
  writeConfig,
} from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { launch, mustRun, run } from '../support/process.js';
import { fromRelease } from '../support/programs.js';
import { seeded } from '../support/random.js';
import { handshake, startWorkload } from '../support/workloads.js';

// Every released commit is built, and run beside today's build as in a rolling upgrade. Add to this list; never remove.
const RELEASES = ['81852a1'];

const random = seeded(81);

describe.each(RELEASES)('the release at %s', (commit) => {
  let bin: string;
  beforeAll(async () => {
    bin = await fromRelease(commit);
  });
  const released = async (config: string, ...args: string[]) =>
    (await mustRun(process.execPath, [bin, ...args, '--config', config])).trim();
  const problemsOf = (server: Server) => server.log().filter(({ level }) => level === 'error');

  test('hands its agent directory to the single file and takes it back, and the two never run together', async () => {
    const ca = await startServer(writeConfig());
    const flags = ['--server', ca.address, '--out', scratch(), '--ttl', '4s'];
    const [earlier, single] = [
      [bin, 'agent', ...flags],
      [AGENT_BUNDLE, ...flags],
    ];
    async function renewing(args: string[]) {
      const agent = launch(process.execPath, args);
      await agent.until(() => agent.output.stderr.includes('"renewed"'));
      return agent;
    }
    const refused = (cause: string) => ({ code: 1, stderr: expect.stringContaining(cause) });

    const first = await renewing([...earlier, '--token', await admin(ca.config, 'token', 'create', '--id', WEB)]);
    expect(await run(process.execPath, single)).toMatchObject(refused('another castellan agent'));
    await first.stop('SIGKILL');
    const second = await renewing(single);
    expect(await run(process.execPath, earlier)).toMatchObject(refused('file is not a database'));
    await second.stop();
    expect(await (await renewing(earlier)).stop()).toBe(0);
    await ca.stop();
  });

  test('shares a store with this build through a rotation, and each follows what the other writes', async () => {
    const TTL = 8000;
    const config = writeConfig({ certificates: { maxTtl: `${TTL}ms` }, rotation: { auto: false, minWait: '1s' } });
    const replicas = [await startServer(config, undefined, bin), await startServer(config)];
    const firstRoot = await released(config, 'bundle');
    const workloads = await Promise.all([0, 1, 0, 1].map((n) => startWorkload(() => replicas[n], firstRoot)));
    const tally = { handshakes: 0, acrossRoots: 0, failures: [] };
    let over = false;

    async function shakeHands() {
      for (; !over; await sleep(20)) {
        const [from, to] = [random.pick(workloads), random.pick(workloads)];
        const [validUntil, acrossRoots] = [Math.min(from.notAfter, to.notAfter), from.root !== to.root];
        const failure = await handshake(from, to);
        if (Date.now() >= validUntil) continue;
        tally.handshakes++;
        tally.acrossRoots += Number(acrossRoots);
        if (failure) tally.failures.push(failure);
      }
    }

    /** One machine, which renews at each build in turn. */
    async function keepMachine() {
      let svid = await replicas[0].request({ token: await admin(config, 'token', 'create', '--id', API) });
      for (let renewals = 1; !over; renewals++, await sleep(500)) {
        const identity = { key: writePrivateKey(svid.key), chain: writeCertificates(svid.chain) };
        svid = await replicas[renewals % 3 === 0 ? 0 : 1].request({ identity });
      }
    }

    async function rotate() {
      const step = async (run: typeof admin) => JSON.parse(await run(config, 'rotate', '--json')).phase;
      await admin(config, 'rotate', 'start');
      await expect.poll(() => step(released), { timeout: 60_000 }).toBe('retiring');
      await expect.poll(() => step(admin), { timeout: 60_000 }).toBe('stable');
      await released(config, 'revoke', '--id', `${API}-2`);
      await admin(config, 'revoke', '--id', `${API}-3`);
      await admin(config, 'revoke', '--undo', '--id', `${API}-2`);
    }
    const rotating = rotate().finally(() => {
      over = true;
    });
    await Promise.all([
      rotating,
      shakeHands(),
      keepMachine(),
      // Expiry is in whole seconds. These never fall together, so some hold the old root while others have the new.
      ...workloads.map((each, n) => each.keepRenewed(2000 + n * 1750, () => over)),
    ]);
    for (const workload of workloads) workload.close();

    expect(tally.failures).toEqual([]);
    expect(tally.acrossRoots).toBeGreaterThan(0);
    const lastRoot = await admin(config, 'bundle');
    expect(lastRoot).not.toContain(firstRoot);
    for (const replica of replicas)
      await expect.poll(async () => (await replica.text('/bundle.pem')).trim()).toBe(lastRoot);
    expect(replicas.flatMap(problemsOf)).toEqual([]);
    expect(JSON.parse(await released(config, 'revoke', '--list', '--json'))).toMatchObject([{ id: `${API}-3` }]);

    // A rollback of the upgrade: the release starts on what this build has written.
    await Promise.all(replicas.map((replica) => replica.stop()));
    const again = await startServer(config, undefined, bin);
    expect((await again.request()).id).toBe(WEB);
    await again.stop();
  });

  test("restores this build's backup", async () => {
    const [config, old, file] = [writeConfig({}), writeConfig({}), join(scratch(), 'ca.backup')];
    const ca = await startServer(config);
    await ca.request({ token: await admin(config, 'token', 'create', '--id', WEB) });
    await ca.stop();
    await admin(config, 'backup', '--out', file);
    await released(old, 'restore', '--from', file);
    expect(await released(old, 'bundle')).toBe(await admin(config, 'bundle'));
    for (const what of ['certs', 'machines']) {
      expect(JSON.parse(await released(old, what, 'list', '--json'))).toMatchObject([{ id: WEB }]);
    }
  });

  test.each(['data directory', 'backup'])('left a %s that this build opens whole', async (what) => {
    const settings = { crl: { sign: true } };
    const [old, machine, file] = [writeConfig(settings), scratch(), join(scratch(), 'ca.backup')];
    const before = await startServer(old, undefined, bin);
    const newToken = () => released(old, 'token', 'create', '--id', WEB);
    await mustRun(process.execPath, [
      bin,
      'enroll',
      '--server',
      before.address,
      '--token',
      await newToken(),
      '--out',
      machine,
    ]);
    const token = await newToken();
    await released(old, 'revoke', '--id', API);
    await released(old, 'rotate', 'start');
    await before.stop();
    await released(old, 'backup', '--out', file);
    const listings = [
      ['certs', 'list'],
      ['machines', 'list'],
      ['revoke', '--list'],
    ];
    const listed = await Promise.all(listings.map(async (args) => JSON.parse(await released(old, ...args, '--json'))));
    const roots = await released(old, 'bundle');

    const config = what === 'backup' ? writeConfig(settings) : old;
    if (what === 'backup') await admin(config, 'restore', '--from', file);
    expect(await admin(config, 'bundle')).toBe(roots);
    expect(listed.map((rows) => rows.length)).toEqual([1, 1, 1]);
    expect(await Promise.all(listings.map((args) => adminJson(config, ...args)))).toMatchObject(listed);
    expect(await adminJson(config, 'check')).toMatchObject({ ok: true });

    const ca = await startServer(config);
    const [key, chain] = ['key.pem', 'cert-chain.pem'].map((name) => readFileSync(join(machine, name), 'utf8'));
    expect((await ca.request({ identity: { key, chain } })).id).toBe(WEB);
    await expect(ca.request({ token: 'api-token' })).rejects.toMatchObject({ reason: 'revoked' });
    const outcome = await ca.request({ token }).then(
      ({ id }) => id,
      ({ reason }) => reason,
    );
    expect(outcome).toBe(what === 'backup' ? 'token_revoked' : WEB);
    expect(problemsOf(ca)).toEqual([]);
    await ca.stop();
  });
});
