import { expect, test } from 'vitest';
import { openCrls } from '../../../src/app/crls.js';
import { openAuthority } from '../../../src/ca/authority.js';
import { readCaFiles } from '../../../src/ca/sources/ca-files.js';
import { createCrl } from '../../../src/pki/crl.js';
import { revoke } from '../../../src/revocation/revocations.js';
import { DAY, HOUR, MINUTE, SECOND } from '../../../src/runtime/time.js';
import { WEB } from '../../support/castellan.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { movableClock, openTestCore } from '../../support/embedded.js';
import { ledgerEntry } from '../../support/ledger-contract.js';
import { cacerts, makeCa } from '../../support/openssl.js';

async function replica(settings, clock: () => number) {
  const core = await openTestCore(settings, { clock });
  const [authority, publisher] = [await openAuthority(core), await openCrls(core)];
  async function list() {
    await publisher.refresh(authority.view());
    return publisher.text();
  }
  return { ...core, authority, list };
}

test('replicas that search the ledger at different moments do not sign over one another', async () => {
  let now = Math.ceil(Date.now() / HOUR) * HOUR;
  const settings = { dataDir: scratch(), crl: { sign: true } };
  const [one, two] = [await replica(settings, () => now), await replica(settings, () => now)];
  const issuerKeyId = one.authority.view().trust.roots[0].keyId.toString('hex');
  await one.ledger.append([ledgerEntry(1, { id: WEB, issuerKeyId, notAfter: now + MINUTE })]);
  await revoke(one.store, { by: 'id', target: WEB, revokedAt: now });
  await one.list();
  now += 10 * SECOND;
  await one.list();
  now += 2 * MINUTE;
  const first = await two.list();
  expect([await one.list(), await two.list()]).toEqual([first, first]);
});

test('a list that was signed ahead of its time waits for that time', async () => {
  const clock = movableClock();
  const files = cacerts(makeCa());
  const bundle = readCaFiles(files, { origin: '', trustDomain: 'cluster.local', now: clock() });
  const from = (thisUpdate: number) =>
    createCrl(bundle, { number: thisUpdate, thisUpdate, nextUpdate: thisUpdate + 10 * DAY, revoked: [] });
  const [present, coming] = [await from(clock() - DAY), await from(clock() + 5 * DAY)];
  const directory = scratch({ ...files, 'ca-crl.pem': present });
  const ca = await replica({ authority: { mode: 'intermediate', directory } }, clock);
  writeFiles(directory, { 'ca-crl.pem': present + coming });
  expect(await ca.list()).toBe(present);
  clock.advance(6 * DAY);
  expect(await ca.list()).toBe(coming);
});
