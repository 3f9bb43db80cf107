import { expect, test } from 'vitest';
import { openCrls } from '../../../src/app/crls.js';
import { openAuthority } from '../../../src/ca/authority.js';
import { readCaFiles } from '../../../src/ca/sources/ca-files.js';
import { createCrl, readCrls } from '../../../src/pki/crl.js';
import { MAX_ENTRIES } from '../../../src/revocation/crl/revoked.js';
import { revoke } from '../../../src/revocation/revocations.js';
import { DAY, HOUR, MINUTE, SECOND } from '../../../src/runtime/time.js';
import { API, WEB } from '../../support/castellan.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { movableClock, openTestCore } from '../../support/embedded.js';
import { ledgerEntries, ledgerEntry } from '../../support/ledger-contract.js';
import { cacerts, makeCa } from '../../support/openssl.js';

async function replica(settings, clock: () => number) {
  const core = await openTestCore(settings, { clock });
  const [authority, publisher] = [await openAuthority(core), await openCrls(core)];
  async function crls() {
    await publisher.refresh(authority.view());
    return publisher.text();
  }
  return { ...core, authority, publisher, crls };
}

test('replicas that search the ledger at different moments do not sign over one another', async () => {
  let now = Math.ceil(Date.now() / HOUR) * HOUR;
  const settings = { dataDir: scratch(), crl: { sign: true } };
  const [one, two] = [await replica(settings, () => now), await replica(settings, () => now)];
  const issuerKeyId = one.authority.view().trust.roots[0].keyId.toString('hex');
  await one.ledger.append([ledgerEntry(1, { id: WEB, issuerKeyId, notAfter: now + MINUTE })]);
  await revoke(one.store, { by: 'id', target: WEB, revokedAt: now });
  await one.crls();
  now += 10 * SECOND;
  await one.crls();
  now += 2 * MINUTE;
  const first = await two.crls();
  expect([await one.crls(), await two.crls()]).toEqual([first, first]);
});

test('a CRL that was signed ahead of its time waits for that time', async () => {
  const clock = movableClock();
  const files = cacerts(makeCa());
  const bundle = readCaFiles(files, { origin: '', trustDomain: 'cluster.local', now: clock() });
  const from = (thisUpdate: number) =>
    createCrl(bundle, { number: thisUpdate, thisUpdate, nextUpdate: thisUpdate + 10 * DAY, revoked: [] });
  const [present, coming] = [await from(clock() - DAY), await from(clock() + 5 * DAY)];
  const directory = scratch({ ...files, 'ca-crl.pem': present });
  const ca = await replica({ authority: { mode: 'intermediate', directory } }, clock);
  writeFiles(directory, { 'ca-crl.pem': present + coming });
  expect(await ca.crls()).toBe(present);
  clock.advance(6 * DAY);
  expect(await ca.crls()).toBe(coming);
});

test('a full CRL keeps the newest revocations, drops what expires soonest, and says so', async () => {
  const now = Date.now();
  const ca = await replica({ crl: { sign: true } }, () => now);
  const issuerKeyId = ca.authority.view().trust.roots[0].keyId.toString('hex');
  const serial = (n: number) => (0x100000 + n).toString(16);
  const entry = (n: number, id: string) =>
    ledgerEntry(n, { id, issuerKeyId, serial: serial(n), notAfter: now + HOUR + n });
  const entries = Array.from({ length: MAX_ENTRIES + 2000 }, (_, n) => entry(n, n < 5 ? API : WEB));
  await ca.ledger.append(entries);
  await revoke(ca.store, { by: 'id', target: WEB, revokedAt: now - MINUTE });
  await revoke(ca.store, { by: 'id', target: API, revokedAt: now });

  await expect(ca.crls()).rejects.toThrow('full at 7500 entries, so peers accept 2000 revoked certificates');
  const named = [...readCrls(ca.publisher.text())[0].entries()];
  const kept = [...entries.slice(0, 5), ...entries.slice(2005)];
  expect(named.map(({ serial }) => serial).sort()).toEqual(kept.map(({ serial }) => serial));
});

test('the ledger is searched once for all revocations, and other work runs between its batches', async () => {
  const ca = await replica({ crl: { sign: true } }, Date.now);
  await ca.crls();
  await ca.ledger.append(ledgerEntries(2500));
  for (const name of 'abc') await revoke(ca.store, { by: 'id', target: `${WEB}-${name}`, revokedAt: Date.now() });
  const events: string[] = [];
  const { unexpired } = ca.ledger;
  ca.ledger.unexpired = async function* (time: number) {
    for await (const batch of unexpired(time)) {
      events.push('batch');
      setImmediate(() => events.push('request'));
      yield batch;
    }
  };
  await ca.crls();
  expect(events).toEqual(Array(3).fill(['batch', 'request']).flat());
});
