import { expect, test, vi } from 'vitest';
import { latestCertificates } from '../../src/enrolment/latest-certificates.js';
import { HOUR } from '../../src/runtime/time.js';
import { writeConfig } from '../support/castellan.js';
import { castellan } from '../support/command.js';
import { id, identityOf, startFleetCa } from './remote/ca.js';

async function start() {
  const ca = await startFleetCa();
  const conditions = async () => (await ca.local('machines list', {})).map((each) => each.conditions.join());
  const renew = async ({ identity }) => ({ identity: identityOf(await ca.request({ identity })) });
  return { ...ca, conditions, renew };
}

test("a machine is overdue after two thirds of its own certificate's lifetime, and then expired", async () => {
  const ca = await start();
  await ca.enrol('vm/short', 3 * HOUR);
  await ca.enrol('vm/long');
  const seen = [];
  for (const hours of [1.9, 0.2, 1, 13]) {
    ca.clock.advance(hours * HOUR);
    seen.push(await ca.conditions());
  }
  expect(seen).toEqual([
    ['', ''],
    ['overdue', ''],
    ['expired', ''],
    ['expired', 'overdue'],
  ]);
});

test('a machine is on an old root until it renews, in each phase of a rotation and after an emergency', async () => {
  const ca = await start();
  const [renewing] = [await ca.enrol('vm/renewing'), await ca.enrol('vm/idle')];
  await ca.local('rotate start', {});
  await ca.tick();
  expect(await ca.conditions()).toEqual(['old-root', 'old-root']);
  await ca.renew(renewing);
  expect(await ca.conditions()).toEqual(['', 'old-root']);
  await ca.local('rotate abort', {});
  expect(await ca.conditions()).toEqual(['', '']);
  const { epoch } = await ca.local('rotate emergency --dry-run', { keepNew: false });
  await ca.local('rotate emergency', { epoch, keepNew: false });
  await ca.tick();
  await ca.enrol('vm/new');
  expect(await ca.conditions()).toEqual(['old-root', 'old-root', '']);
});

test('a clone shows in the list and the metrics, until the machine is revoked', async () => {
  const ca = await start();
  const [machine] = [await ca.enrol('vm/cloned'), await ca.enrol('vm/other')];
  await ca.renew(await ca.renew(await ca.renew(machine)));
  await expect(ca.renew(machine)).rejects.toMatchObject({ reason: 'certificate_superseded' });
  async function counts() {
    await ca.tick(HOUR);
    const states = ['enrolled', 'revoked', 'cloned'];
    return Promise.all(states.map((state) => ca.metric(`castellan_machines{state="${state}"}`)));
  }
  expect([await ca.conditions(), await counts()]).toEqual([
    ['cloned', ''],
    [2, 0, 1],
  ]);
  await ca.local('revoke', { id: machine.id });
  expect([await ca.conditions(), await counts()]).toEqual([
    ['', ''],
    [1, 1, 0],
  ]);
});

test('a machine that an earlier release enrolled is judged by when it was last seen', async () => {
  const ca = await start();
  const [{ name }, records] = [await ca.enrol('vm/old'), latestCertificates(ca.core.store)];
  await records.delete(await records.get(name));
  expect(await ca.conditions()).toEqual(['']);
  ca.clock.advance(17 * HOUR);
  await ca.local('rotate start', {});
  expect(await ca.conditions()).toEqual(['overdue,old-root']);
});

test('a workload that is not enrolled leaves no record, and nor does a forgotten machine', async () => {
  const ca = await start();
  await ca.request();
  await ca.local('machines forget', { name: (await ca.enrol('vm/gone')).name });
  expect(await latestCertificates(ca.core.store).list()).toEqual([]);
});

test('the command filters, and pages even if the last machine of a page is forgotten', async () => {
  const ca = await start();
  const paths = ['vm/a', 'db/b', 'vm/c', 'vm/d', 'vm/e'];
  for (const path of paths) await ca.enrol(path, path === 'vm/c' ? HOUR : undefined);
  await ca.local('revoke', { id: id('vm/d') });
  const config = writeConfig({ dataDir: ca.config.dataDir });
  const list = (...flags: string[]) => castellan(['machines', 'list', '--config', config, ...flags]);
  const pathsIn = ({ stdout }) => stdout.match(/(?<=cluster.local\/)\w+\/\w/g);

  expect(pathsIn(await list('--id', id('db/*')))).toEqual(['db/b']);
  const now = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 2 * HOUR);
  const filtered = await list('--only', 'Expired, cloned', '--only', 'revoked').finally(() => now.mockRestore());
  expect(pathsIn(filtered)).toEqual(['vm/c', 'vm/d']);
  expect(await list('--only', 'late')).toMatchObject({ code: 2, stderr: expect.stringContaining('choose from') });

  const paged = [];
  for (let after = []; after; ) {
    const result = await list('--limit', '1', ...after);
    paged.push(...pathsIn(result));
    await ca.local('machines forget', { name: /^[0-9a-f]{14}/m.exec(result.stdout)[0] });
    after = /--after \S+/.exec(result.stderr)?.[0].split(' ');
  }
  expect(paged).toEqual(paths);
});
