import { expect, test } from 'vitest';
import { type AuthorityRecord, generationsOf, newGeneration } from '../../../src/ca/record.js';
import { objectionsTo, readReports, reportOf } from '../../../src/ca/rotation/peer-reports.js';
import { abort, finish, first, start, switchOver } from '../../../src/ca/transitions.js';
import { readCertificates } from '../../../src/pki/certificate.js';
import { HOUR, MINUTE } from '../../../src/runtime/time.js';
import { makeCa } from '../../support/openssl.js';
import { seeded } from '../../support/random.js';

const under = (name: string) => {
  const roots = readCertificates(makeCa({ name }).cert);
  return newGeneration('intermediate', roots, roots);
};
const [old, coming, stray] = [under('Old'), under('New'), under('Stray')];
const at = (now: number) => ({ now, minWait: HOUR, clockSkew: MINUTE });
const stable = first('cluster.local', old, 0, 0);

/** Three CAs issue, start, step and abort in a seeded order. Gives the first pair of leaves that could not talk. */
function simulate(seed: number, { heedsReports }: { heedsReports: boolean }) {
  const random = seeded(seed);
  const names = ['a', 'b', 'c'];
  const records: Record<string, AuthorityRecord> = Object.fromEntries(names.map((name) => [name, stable]));
  let leaves: { root: string; trusts: string[]; notAfter: number }[] = [];
  let finished = 0;
  for (let now = 0; now < 250 * HOUR; now += random.between(1, 3) * HOUR) {
    const name = random.pick(names);
    const notAfter = now + (1 + 3 * names.indexOf(name)) * HOUR;
    const before = { ...records[name], horizon: Math.max(records[name].horizon, notAfter) };
    const trusts = generationsOf(before).flatMap(({ anchors }) => anchors);
    leaves = [...leaves, { root: before.current.anchors[0], trusts, notAfter }].filter((leaf) => leaf.notAfter > now);
    if (leaves.some(({ root }) => leaves.some((peer) => !peer.trusts.includes(root))))
      return { broken: true, finished };

    records[name] = before;
    if (before.phase === 'stable') {
      const next = random.fraction() < 0.1 ? stray : coming;
      if (before.current.anchors[0] === old.anchors[0]) records[name] = start(before, next, at(now));
      continue;
    }
    const aborts = random.fraction() < 0.08;
    if (!aborts && now < before.waitUntil) continue;
    const after = (aborts ? abort : before.phase === 'publishing' ? switchOver : finish)(before, at(now));
    const peers = names.filter((peer) => peer !== name);
    const reports = peers.map((peer) => reportOf(peer, records[peer], now));
    if (heedsReports && objectionsTo({ before, after }, { name, peers }, reports, at(now)).length > 0) continue;
    records[name] = after;
    if (
      names.every((peer) => records[peer].phase === 'stable' && records[peer].current.anchors[0] !== old.anchors[0])
    ) {
      finished++;
      break;
    }
  }
  return { broken: false, finished };
}

const SEEDS = Array.from({ length: 12 }, (_, index) => index + 1);

test('CAs that heed reports never hold two leaves that cannot talk, in whatever order they step and abort', () => {
  const runs = SEEDS.map((seed) => simulate(seed, { heedsReports: true }));
  expect(runs.filter(({ broken }) => broken)).toEqual([]);
  expect(runs.filter(({ finished }) => finished > 0).length).toBeGreaterThan(5);
});

test('without reports, the same orders break the mesh', () => {
  expect(SEEDS.filter((seed) => simulate(seed, { heedsReports: false }).broken).length).toBeGreaterThan(5);
});

const NOW = 5 * HOUR;
const publishing = start(stable, coming, at(0));
const ready = reportOf('east', publishing, NOW);

test.each([
  ['missing', [reportOf('west', publishing, NOW)], 'there is no report from east'],
  ['given twice', [ready, ready], 'there are several reports from east'],
  ['old', [reportOf('east', publishing, NOW - 11 * MINUTE)], 'the report from east is more than 10m old'],
  ['from the future', [reportOf('east', publishing, NOW + HOUR)], 'the clock of east is 1h ahead of ours'],
  ["another mesh's", [reportOf('east', first('other', stray, 0, 0), NOW)], 'east has none of our roots'],
  ['from before the start', [reportOf('east', stable, NOW)], 'east does not publish root "O=Example, CN=New"'],
  [
    'of a remote cluster that lacks the root',
    [reportOf('east', publishing, NOW, true)],
    'east has certificates that do not trust root "O=Example, CN=New"',
  ],
  [
    'of a wait that an import has made longer',
    [reportOf('east', { ...publishing, waitUntil: 6 * HOUR }, NOW)],
    'east has certificates that do not trust root "O=Example, CN=New" until 1970-01-01T06:00:00Z',
  ],
])('a report that is %s does not allow the switch', (_, reports, objection) => {
  const step = { before: publishing, after: switchOver(publishing, at(NOW)) };
  expect(objectionsTo(step, { name: 'west', peers: ['east'] }, reports, at(NOW))).toEqual([objection]);
});

test('reports are read as Windows saves them, and anything else is named by its line', () => {
  const line = JSON.stringify(ready);
  expect(readReports(`\uFEFF${line}\r\n\r\n${line}\r\n`)).toEqual([ready, ready]);
  expect(() => readReports(`${line}\nDefaulted container "castellan"\n`)).toThrow('line 2 of the peers');
  expect(() => readReports(JSON.stringify({ ...ready, format: 2 }))).toThrow('line 1 of the peers');
});
