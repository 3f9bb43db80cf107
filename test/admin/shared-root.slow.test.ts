import { describe, expect, test } from 'vitest';
import { installIntermediate, intermediateCsr } from '../../src/admin/intermediate.js';
import { importIstio } from '../../src/admin/istio.js';
import {
  previewEmergency,
  previewRotation,
  reportToPeers,
  rotate,
  rotateInEmergency,
  showRotation,
} from '../../src/admin/rotation.js';
import { check } from '../../src/app/check.js';
import { requireRecord } from '../../src/ca/continuity/creation.js';
import { readCertificates } from '../../src/pki/certificate.js';
import { NeedsOperator } from '../../src/runtime/errors.js';
import { DAY } from '../../src/runtime/time.js';
import { scratch, writeFiles } from '../support/directory.js';
import { movableClock, openTestCore } from '../support/embedded.js';
import { istioCaSecret, istiodRoot } from '../support/istiod-ca.js';
import { signOffline } from '../support/offline-root.js';
import { cacerts, makeCa } from '../support/openssl.js';
import { deployment } from '../support/replicas.js';

const [sharedKey, offline, newRoot] = [istiodRoot({ name: 'istiod' }), makeCa(), makeCa({ name: 'New' })];
const WEST = { sharedRoot: { name: 'west', peers: ['east'] } };
const EAST = { sharedRoot: { name: 'east', peers: ['west'] } };
const NEXT = { authority: { next: { mode: 'intermediate' } } };

async function imported(settings, { files = istioCaSecret(sharedKey), clock = movableClock() } = {}) {
  const core = await openTestCore(settings, { clock });
  const { warnings } = await importIstio(core, { directory: scratch(files), leafTtl: DAY });
  return { ...core, clock, warnings };
}

async function install(core, flags: object = { rotate: true }) {
  const certificates = readCertificates(newRoot.cert + signOffline(await intermediateCsr(core), newRoot));
  return installIntermediate(core, { certificates, ...flags });
}

async function twoClusters() {
  const clock = movableClock();
  const west = await imported({ ...NEXT, rotation: WEST }, { clock });
  const east = await imported({ ...NEXT, rotation: EAST }, { clock });
  const reports = () => Promise.all([west, east].map(reportToPeers));
  const take = async (core, action: 'step' | 'abort' = 'step') => (await rotate(core, action, await reports())).took;
  return { clock, west, east, reports, take };
}

describe('a CA with peers', () => {
  test('makes no root of its own, by command or on schedule', async () => {
    const core = await imported({ rotation: { ...WEST, maxAge: '1d' } });
    const refusal = /shared with east, which could not sign under a new root that is made here/;
    await expect(rotate(core, 'start')).rejects.toThrow(refusal);
    await expect(previewRotation(core, 'start')).rejects.toThrow(refusal);
    core.clock.advance(2 * DAY);
    await expect(rotate(core, 'step')).rejects.toThrow(NeedsOperator);
    expect(await showRotation(core)).toMatchObject({ phase: 'stable', alarm: expect.stringMatching(refusal) });
    expect(await core.keys.list()).toHaveLength(1);
  });

  test('switches and finishes only as far as the slower peer allows', async () => {
    const { clock, west, east, reports, take } = await twoClusters();
    await install(west);
    clock.advance(2 * DAY);
    await expect(rotate(west, 'step')).rejects.toThrow('this step needs their reports');
    await expect(take(west)).rejects.toThrow('east does not publish root "O=Example, CN=New"');
    await install(east);
    await expect(previewRotation(west, 'step', await reports())).rejects.toThrow('do not trust root');
    clock.advance(2 * DAY);
    expect(await previewRotation(west, 'step', await reports())).toMatchObject({ would: 'switch', alarm: undefined });
    expect(await take(west)).toBe('switch');
    await expect(take(east, 'abort')).rejects.toThrow('west has certificates under root "O=Example, CN=New"');

    clock.advance(2 * DAY);
    await expect(take(west)).rejects.toThrow('east has certificates under root');
    expect(await take(east)).toBe('switch');
    clock.advance(2 * DAY);
    expect(await take(west)).toBe('finish');
    await expect(take(east, 'abort')).rejects.toThrow('west does not publish root');
    expect(await take(east)).toBe('finish');
  });

  test('goes back with its peer after the switch', async () => {
    const { clock, west, east, take } = await twoClusters();
    for (const core of [west, east]) await install(core);
    clock.advance(2 * DAY);
    expect([await take(west), await take(east)]).toEqual(['switch', 'switch']);
    await expect(rotate(west, 'abort')).rejects.toThrow('castellan rotate abort --peers FILE');
    expect([await take(west, 'abort'), await take(east, 'abort')]).toEqual(['abort', 'abort']);
    clock.advance(2 * DAY);
    expect([await take(west), await take(east)]).toEqual(['finish', 'finish']);
    expect((await requireRecord(west)).current.roots.map(({ pem }) => pem)).toEqual([sharedKey.cert]);
  });

  test('moves from the mounted files of a multi-primary install to an installed intermediate', async () => {
    const clock = movableClock();
    const open = (rotation: object) => {
      const directory = scratch(cacerts(makeCa({}, offline)));
      return openTestCore({ authority: { ...NEXT.authority, mode: 'intermediate', directory }, rotation }, { clock });
    };
    const cores = [await open(WEST), await open(EAST)];
    for (const core of cores) await requireRecord(core).then(() => install(core));
    for (const step of ['switch', 'finish']) {
      clock.advance(2 * DAY);
      const reports = await Promise.all(cores.map(reportToPeers));
      for (const core of cores) expect((await rotate(core, 'step', reports)).took).toBe(step);
    }
    for (const core of cores)
      expect(await check(core)).not.toContainEqual(expect.objectContaining({ name: 'trial leaf', result: 'failed' }));
  });

  test('holds back files that move to another root in place', async () => {
    const directory = scratch({ ...cacerts(makeCa({}, offline)), 'root-cert.pem': offline.cert + newRoot.cert });
    const { start, clock } = deployment({ authority: { mode: 'intermediate', directory }, rotation: WEST });
    const ca = await start();
    clock.advance(2 * DAY);
    writeFiles(directory, cacerts(makeCa({}, newRoot)));
    await ca.tick();
    expect(ca.roots()).toBe(offline.cert + newRoot.cert);
    expect(await ca.problems()).toContain('authority.source');
  });

  test('moves to a supplied root in an emergency, and to its own only with --alone', async () => {
    const moved = await install(await imported({ ...NEXT, rotation: WEST }), { emergency: true, yes: true });
    expect(moved).toMatchObject({ outcome: 'replaced', warnings: [expect.stringContaining('shared with east')] });

    const core = await imported({ rotation: WEST });
    await expect(previewEmergency(core, { keepNew: false })).rejects.toThrow('add --alone');
    await expect(rotateInEmergency(core, { epoch: 1, keepNew: false })).rejects.toThrow('add --alone');
    expect((await previewEmergency(core, { keepNew: false, alone: true })).sharing).toContain('cannot reach this one');
    expect((await rotateInEmergency(core, { epoch: 1, keepNew: false, alone: true })).took).toBe('emergency');
  });
});

describe('with sharedRoot not set', () => {
  const settings = { authority: { mode: 'intermediate', next: { mode: 'self-signed' } } };
  const files = cacerts(makeCa({}, offline));

  test('an imported intermediate is warned of, and rotates only once a person has said that it is alone', async () => {
    const dataDir = scratch();
    const core = await imported({ ...settings, dataDir }, { files });
    const doubt = expect.stringMatching(/its root may have signed others.*rotation\.sharedRoot/);
    expect(core.warnings).toEqual([doubt]);
    expect(await check(core)).toContainEqual({ name: 'shared root', result: 'warning', detail: doubt });
    await expect(rotate(core, 'start')).rejects.toThrow('another CA may share this root');
    await expect(previewEmergency(core, { keepNew: false })).rejects.toThrow('add --alone');
    await expect(reportToPeers(core)).rejects.toThrow('name this CA and its peers');

    const alone = await openTestCore({ ...settings, dataDir, rotation: { sharedRoot: false } });
    expect((await rotate(alone, 'start')).took).toBe('start');
    core.clock.advance(2 * DAY);
    await expect(rotate(core, 'step')).rejects.toThrow('another CA may share this root');
    expect((await rotate(core, 'abort')).took).toBe('abort');
  });

  test("an intermediate that Istio's Makefile named for one cluster is a sign, with no import", async () => {
    const directory = scratch(cacerts(makeCa({ name: 'Intermediate CA/L=cluster1' }, offline)));
    const core = await openTestCore({ authority: { ...settings.authority, directory } });
    await expect(rotate(core, 'start')).rejects.toThrow('an intermediate for the one cluster cluster1');
  });
});

test.each([
  [true, 'must be false, or as in { name: west, peers: [east] }'],
  [{ name: 'west', peers: [] }, 'needs a peer'],
  [{ name: 'west', peers: ['west', 'east'] }, "must leave out this CA's own name"],
])('sharedRoot: %j is refused', async (sharedRoot, message) => {
  await expect(openTestCore({ rotation: { sharedRoot } })).rejects.toThrow(message);
});
