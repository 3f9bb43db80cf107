import { readdirSync, renameSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Worker } from 'node:worker_threads';
import Database from 'better-sqlite3';
import { expect, onTestFinished, test, vi } from 'vitest';
import { explain } from '../../src/runtime/errors.js';
import { sqliteLedger } from '../../src/store/sqlite-ledger.js';
import { threadedSqliteLedger } from '../../src/store/sqlite-threaded-ledger.js';
import { WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { ledgerContract, ledgerEntries, ledgerEntry, wholeLedger } from '../support/ledger-contract.js';

const newFile = () => join(scratch(), 'data', 'ledger.db');

ledgerContract('threaded SQLite', async () => threadedSqliteLedger.bind(undefined, newFile()));

async function opened() {
  const file = newFile();
  const losses: string[] = [];
  const ledger = await threadedSqliteLedger(file, (what) => losses.push(what));
  onTestFinished(ledger.close);
  await ledger.append([ledgerEntry(1)]);
  return { file, ledger, losses };
}

async function entriesAt(file: string) {
  const ledger = await sqliteLedger(file);
  return wholeLedger(ledger).finally(ledger.close);
}

/** Keeps the next call from its thread until it is sent. */
function holdCall(name: string) {
  const { postMessage } = Worker.prototype;
  return new Promise<{ thread: Worker; send(): void }>((resolve) => {
    const spy = vi.spyOn(Worker.prototype, 'postMessage').mockImplementation(function (call) {
      if (call.name !== name) return postMessage.call(this, call);
      spy.mockRestore();
      resolve({ thread: this, send: () => this.postMessage(call) });
    });
  });
}

test.each([
  ['find', { id: WEB, limit: 5 }],
  ['find', { validAt: 0, limit: 5 }],
  ['holders', { limit: 5 }],
  ['verify', undefined],
])('%s(%o) runs in a thread of its own, which ends with it, while commits and lookups go on', async (name, query) => {
  const { ledger } = await opened();
  const searchHeld = holdCall(name);
  const searching = ledger[name](query);
  const search = await searchHeld;

  const commitHeld = holdCall('append');
  const committing = ledger.append([ledgerEntry(2)]);
  const commit = await commitHeld;
  commit.send();
  await committing;
  expect(commit.thread).not.toBe(search.thread);
  expect(await ledger.find({ limit: 1 })).toEqual([ledgerEntry(2)]);
  expect(await ledger.find({ serial: ledgerEntry(1).serial, id: WEB, limit: 1 })).toEqual([ledgerEntry(1)]);

  search.send();
  await searching;
  expect(search.thread.threadId).toBe(-1);
});

test('reads are answered while a commit waits for a lock, and closing waits for that commit', async () => {
  const { file, ledger } = await opened();
  const other = new Database(file).exec('BEGIN IMMEDIATE');
  const committing = ledger.append([ledgerEntry(2)]);
  expect(await ledger.find({ limit: 5 })).toEqual([ledgerEntry(1)]);
  expect(await ledger.holders({ limit: 5 })).toMatchObject([{ count: 1 }]);
  const closing = ledger.close();
  other.close();
  await Promise.all([committing, closing]);
  expect(readdirSync(dirname(file))).toEqual(['ledger.db']);
  expect(await entriesAt(file)).toEqual(ledgerEntries(2, 1));
});

test.each([
  ['removed', rmSync],
  ['emptied', truncateSync],
])('a file that is %s is written back before a search, and told of once', async (what, damage) => {
  const { file, ledger, losses } = await opened();
  damage(file);
  expect(await ledger.find({ id: WEB, limit: 5 })).toEqual([ledgerEntry(1)]);
  await ledger.append([ledgerEntry(2)]);
  expect(losses).toEqual([`${file} was ${what} while in use; it has been written back`]);
  expect(await entriesAt(file)).toEqual(ledgerEntries(2, 1));
});

test('a file that is replaced is followed', async () => {
  const [{ file, ledger, losses }, other] = [await opened(), await opened()];
  await other.ledger.append([ledgerEntry(2)]);
  await other.ledger.close();
  renameSync(other.file, file);
  expect(await ledger.holders({ limit: 5 })).toMatchObject([{ count: 2 }]);
  expect(losses).toEqual([expect.stringContaining('was replaced while in use')]);
});

test("a file that is no database stops the start, with SQLite's error as the cause", async () => {
  const file = join(scratch(), 'ledger.db');
  writeFileSync(file, 'something else entirely');
  const error = await threadedSqliteLedger(file).catch((error) => error);
  expect(explain(error)).toBe(`cannot open ${file}: file is not a database`);
  expect(error.cause.code).toBe('SQLITE_NOTADB');
});

test('when the commit thread dies, the request under way gets no certificate, and the next does', async () => {
  const ca = await startEmbedded();
  const held = holdCall('append');
  const refusal = ca.request().catch((error) => error);
  await (await held).thread.terminate();
  expect(await refusal).toMatchObject({ kind: 'unavailable', reason: 'ledger_unavailable' });

  const { chain } = await ca.request();
  expect(await entriesAt(join(ca.config.dataDir, 'ledger.db'))).toMatchObject([{ serial: chain[0].serial }]);
});
