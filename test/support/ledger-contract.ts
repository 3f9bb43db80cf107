import { afterEach, describe, expect, test } from 'vitest';
import { explain } from '../../src/runtime/errors.js';
import type { Ledger, LedgerEntry } from '../../src/store/ledger.js';

const WEB = 'spiffe://cluster.local/ns/demo/sa/web';
const API = 'spiffe://cluster.local/ns/demo/sa/api';
const START = Date.UTC(2040, 0, 1);

/** The `n`th entry of a made-up ledger. */
export function ledgerEntry(n: number, fields: Partial<LedgerEntry> = {}) {
  return {
    serial: n.toString(16).padStart(40, '0'),
    id: WEB,
    hosts: [],
    issuedAt: START + n,
    notAfter: START + n + 3_600_000,
    keyType: 'P-256',
    keyHash: 'ab'.repeat(32),
    lineage: n.toString(16).padStart(16, '0'),
    issuerKeyId: 'cd'.repeat(20),
    epoch: 1,
    verifier: 'static-token',
    principal: 'web',
    requestId: `request-${n}`,
    ...fields,
  } as LedgerEntry;
}

export const ledgerEntries = (count: number, from = 0) =>
  Array.from({ length: count }, (_, n) => ledgerEntry(from + n));

export async function wholeLedger(ledger: Ledger) {
  const entries: LedgerEntry[] = [];
  for await (const batch of ledger.scan()) entries.push(...batch);
  return entries;
}

/** What every {@link Ledger} must do. `provide` makes an empty one, and gives a function that opens it. */
export function ledgerContract(name: string, provide: () => Promise<() => Promise<Ledger>>) {
  describe(`the ${name} ledger`, () => {
    const opened: Ledger[] = [];
    afterEach(() => Promise.all(opened.splice(0).map((ledger) => ledger.close())));

    async function replicas() {
      const open = await provide();
      const pair = await Promise.all([open(), open()]);
      opened.push(...pair);
      return pair;
    }

    test('starts empty', async () => {
      const [ledger] = await replicas();
      await ledger.append([]);
      expect(await ledger.find({ limit: 10 })).toEqual([]);
      expect(await ledger.holders({ limit: 10 })).toEqual([]);
      expect(await wholeLedger(ledger)).toEqual([]);
      expect(await ledger.prune(START, 10)).toBe(0);
    });

    test('shows every field of an entry to every replica', async () => {
      const [one, other] = await replicas();
      const entries = [
        ledgerEntry(1, { hosts: ['a.example', '::1'], principal: `é😀 "'); DROP TABLE certificates; -- \\ {,} \0` }),
        ledgerEntry(2, { principal: 'NULL', issuerKeyId: '' }),
      ];
      await one.append(entries);
      expect(await wholeLedger(other)).toEqual(entries);
      expect(await other.find({ limit: 10 })).toEqual(entries.reverse());
    });

    test('finds the newest entries that meet every condition given', async () => {
      const [ledger] = await replicas();
      const a = ledgerEntry(1, { notAfter: START + 100 });
      const b = ledgerEntry(2, { id: API, notAfter: START + 200, epoch: 2 });
      const c = ledgerEntry(3, { notAfter: START + 300, epoch: 3, lineage: a.lineage });
      await ledger.append([a, b]);
      await ledger.append([c]);
      const find = (query) => ledger.find({ limit: 10, ...query });
      expect(await find({ limit: 2 })).toEqual([c, b]);
      expect(await find({ serial: b.serial })).toEqual([b]);
      expect(await find({ serials: [a.serial, c.serial, 'ff'] })).toEqual([c, a]);
      expect(await find({ serials: [] })).toEqual([]);
      expect(await find({ id: WEB })).toEqual([c, a]);
      expect(await find({ id: WEB.toUpperCase() })).toEqual([]);
      expect(await find({ lineage: a.lineage })).toEqual([c, a]);
      expect(await find({ validAt: START + 200 })).toEqual([c, b]);
      expect(await find({ beforeEpoch: 3 })).toEqual([b, a]);
      expect(await find({ id: WEB, validAt: START + 101, serial: undefined })).toEqual([c]);
      expect(await find({ id: API, serial: a.serial })).toEqual([]);
    });

    test('counts certificates by holder, the last to expire first', async () => {
      const [ledger] = await replicas();
      await ledger.append([
        ledgerEntry(1, { notAfter: START + 100 }),
        ledgerEntry(2, { id: API, notAfter: START + 200 }),
        ledgerEntry(3, { notAfter: START + 300, epoch: 2 }),
      ]);
      expect(await ledger.holders({ limit: 1 })).toEqual([{ id: WEB, count: 2, notAfter: START + 300 }]);
      expect(await ledger.holders({ beforeEpoch: 2, limit: 10 })).toEqual([
        { id: API, count: 1, notAfter: START + 200 },
        { id: WEB, count: 1, notAfter: START + 100 },
      ]);
    });

    test('keeps nothing of a batch that fails, and goes on working', async () => {
      const [ledger] = await replicas();
      const batch = [ledgerEntry(1), ledgerEntry(2, { id: null })];
      expect(await ledger.append(batch).catch(explain)).toMatch(/not.null constraint/i);
      await ledger.append([ledgerEntry(3)]);
      expect(await wholeLedger(ledger)).toEqual([ledgerEntry(3)]);
    });

    test('takes a large batch, and scans it in order, a part at a time', async () => {
      const [ledger] = await replicas();
      const entries = ledgerEntries(6000);
      await ledger.append(entries);
      const batches: LedgerEntry[][] = [];
      for await (const batch of ledger.scan()) batches.push(batch);
      expect(batches.length).toBeGreaterThan(1);
      expect(batches.flat().map(({ serial }) => serial)).toEqual(entries.map(({ serial }) => serial));
    });

    test('gives each unexpired entry once, in batches, even where thousands expire together', async () => {
      const [ledger] = await replicas();
      const entries = ledgerEntries(3000).map((entry, n) => ({ ...entry, notAfter: START + (n % 2) - Number(n < 10) }));
      await ledger.append(entries);
      const batches = [];
      for await (const batch of ledger.unexpired(START)) batches.push(batch.map(({ serial }) => serial));
      const unexpired = entries.filter(({ notAfter }) => notAfter >= START).sort((a, b) => a.notAfter - b.notAfter);
      expect(batches.length).toBeGreaterThan(1);
      expect(batches.flat()).toEqual(unexpired.map(({ serial }) => serial));
    });

    test('ends a scan although entries keep coming', async () => {
      const [one, other] = await replicas();
      await one.append(ledgerEntries(3));
      let scanned = 0;
      for await (const batch of one.scan()) {
        scanned += batch.length;
        await other.append(ledgerEntries(1, scanned));
      }
      expect(scanned).toBe(3);
    });

    test('loses nothing when replicas append at once', async () => {
      const pair = await replicas();
      await Promise.all(Array.from({ length: 10 }, (_, i) => pair[i % 2].append(ledgerEntries(5, 5 * i))));
      expect((await wholeLedger(pair[0])).sort((a, b) => a.issuedAt - b.issuedAt)).toEqual(ledgerEntries(50));
    });

    test('prunes only what expired before the time given, up to the limit', async () => {
      const [ledger] = await replicas();
      const entries = ledgerEntries(5);
      await ledger.append(entries);
      expect(await ledger.prune(entries[3].notAfter, 2)).toBe(2);
      expect(await ledger.prune(entries[3].notAfter, 2)).toBe(1);
      expect(await wholeLedger(ledger)).toEqual(entries.slice(3));
    });
  });
}
