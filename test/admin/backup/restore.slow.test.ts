import { hash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { fileKeyStore } from '../../../keystores/file.js';
import { readBackup, writeBackup } from '../../../src/admin/backup/backup-file.js';
import { restore } from '../../../src/admin/backup/restore.js';
import { sealer } from '../../../src/admin/backup/sealing.js';
import { takeSnapshot } from '../../../src/admin/backup/snapshot.js';
import { OUTBOX_KIND } from '../../../src/audit/outbox.js';
import { readRecord } from '../../../src/ca/context.js';
import { ensureRecord } from '../../../src/ca/continuity/creation.js';
import { keyName } from '../../../src/ca/keys/key-names.js';
import { createJoinToken } from '../../../src/enrolment/join-tokens.js';
import { writeCertificates } from '../../../src/pki/certificate.js';
import { writePrivateKey } from '../../../src/pki/signer.js';
import { explain } from '../../../src/runtime/errors.js';
import { DAY, HOUR } from '../../../src/runtime/time.js';
import { WEB, writeConfig } from '../../support/castellan.js';
import { castellan } from '../../support/command.js';
import { scratch } from '../../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../../support/embedded.js';
import { ledgerEntries, wholeLedger } from '../../support/ledger-contract.js';
import { cacerts, makeCa, opensslVerify } from '../../support/openssl.js';

const newFile = () => join(scratch(), 'ca.backup');
const backupOf = (core) => writeBackup(core, newFile(), undefined);
const tokenIn = ({ store }) =>
  createJoinToken(store, { id: WEB, pins: ['00'.repeat(32)], createdAt: 0, expiresAt: Date.now() + HOUR, uses: 1 });

async function filledCore(settings = {}, extensions = {}) {
  const core = await openTestCore(settings, extensions);
  await ensureRecord(core);
  await tokenIn(core);
  await core.ledger.append(ledgerEntries(1500));
  return core;
}

test('a backup of a running CA serves under the same root, and honours no token that could have been spent', async () => {
  const [dataDir, restoredDir, file] = [scratch(), scratch(), newFile()];
  const original = await startEmbedded({ dataDir });
  const core = await openTestCore({ dataDir });
  const machine = await original.request({ token: await tokenIn(core) });
  const spentLater = await tokenIn(core);
  const passphraseFile = join(scratch({ p: '\uFEFFcafe\u0301 au lait\r\n' }), 'p');
  const args = ['backup', '--config', writeConfig({ dataDir }), '--out', file, '--passphrase-file', passphraseFile];
  const written = await castellan([...args, '--json']);
  expect(JSON.parse(written.stdout)).toMatchObject({ encrypted: true, keys: 1, certificates: 1, leftOut: [] });
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect(readdirSync(dirname(file))).toEqual(['ca.backup']);
  await original.request({ token: spentLater });

  const env = { ...process.env, CASTELLAN_BACKUP_PASSPHRASE: 'caf\u00e9 au lait' };
  const config = writeConfig({ dataDir: restoredDir });
  expect(await castellan(['restore', '--config', config, '--from', file], { env })).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('Repeat every `castellan revoke`'),
  });
  const restored = await startEmbedded({ dataDir: restoredDir });
  const identity = { key: writePrivateKey(machine.key), chain: writeCertificates(machine.chain) };
  const renewed = await restored.request({ identity });
  expect(opensslVerify(writeCertificates(renewed.chain), original.roots())).toBe('OK');
  await expect(restored.request({ token: spentLater })).rejects.toMatchObject({ reason: 'token_revoked' });
});

test('a backup without a passphrase says so, and an empty passphrase is refused', async () => {
  const { config } = await filledCore();
  const file = newFile();
  const args = ['backup', '--config', writeConfig({ dataDir: config.dataDir }), '--out', file];
  expect(await castellan(args, { env: { ...process.env, CASTELLAN_BACKUP_PASSPHRASE: '' } })).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('is empty'),
  });
  expect(await castellan(args)).toMatchObject({
    stdout: expect.stringContaining('NOT encrypted'),
    stderr: expect.stringContaining('whoever reads this file has the CA key'),
  });
  await expect(readBackup(file, 'expected')).rejects.toThrow('is not encrypted, though a passphrase was given');
});

test('a restore assumes that leaves were issued until now, restarts the wait, and names new keys afresh', async () => {
  const clock = movableClock();
  const source = await filledCore({ certificates: { maxTtl: '7d' } }, { clock });
  await source.rotation.start();
  const backup = await backupOf(source);
  clock.advance(30 * DAY);
  const target = await openTestCore({}, { clock });
  const began = clock();
  await restore(target, backup);

  const { phase, horizon, waitUntil, other } = await readRecord(target);
  expect(phase).toBe('publishing');
  expect(horizon).toBeGreaterThanOrEqual(began + 7 * DAY);
  expect(waitUntil).toBeGreaterThan(horizon);
  expect(other.roots[0].trustedFrom).toBe(waitUntil);
  expect(await keyName(target.store, 3)).not.toBe(await keyName(source.store, 3));
  expect((await target.rotation.step()).took).toBeUndefined();
  clock.advance(8 * DAY);
  expect((await target.rotation.step()).took).toBe('switch');
});

test.each([
  ['a backup', async (core) => (await backupOf(core)).snapshot],
  ['a migration', takeSnapshot],
])('a rotation step during %s does not leave the new key out', async (_name, take) => {
  const core = await filledCore();
  const kinds = () => core.rotation.start().then(core.store.kinds);
  const { authority, keys } = await take({ ...core, store: { ...core.store, kinds } });
  expect(JSON.parse(authority).phase).toBe('publishing');
  expect(keys).toHaveLength(2);
});

test('a restore that is cut off at any write cannot be served, and can be run again', async () => {
  const authority = { mode: 'intermediate', directory: scratch(cacerts(makeCa({}, makeCa()))) };
  const backup = await backupOf(await filledCore({ authority }));
  // The mark, the audit outbox, the token, two batches of the ledger, the authority record.
  for (const allowed of [1, 2, 3, 4, 5]) {
    const target = await openTestCore({ authority });
    let writes = 0;
    const failing =
      (write) =>
      async (...args) =>
        writes++ < allowed ? write(...args) : Promise.reject(new Error('cut off'));
    const store = { ...target.store, put: failing(target.store.put), apply: failing(target.store.apply) };
    const ledger = { ...target.ledger, append: failing(target.ledger.append) };
    await expect(restore({ ...target, store, ledger }, backup)).rejects.toThrow('cut off');
    await expect(ensureRecord(target)).rejects.toThrow('has not finished');
    const another = { ...backup, snapshot: { ...backup.snapshot, takenAt: 1 } };
    await expect(restore(target, another)).rejects.toThrow('holds part of another CA');

    expect(await restore(target, backup)).toEqual({ records: 3, keys: 0, certificates: 1500, revokedTokens: 1 });
    expect(await wholeLedger(target.ledger)).toEqual(ledgerEntries(1500));
    expect(await restore(target, backup)).toBeUndefined();
  }
});

test('a restore refuses a store with a CA, another trust domain, or no room for the ledger, and writes nothing', async () => {
  const source = await filledCore();
  const backup = await backupOf(source);
  const before = await readRecord(source);
  await expect(restore(source, backup)).rejects.toThrow('already holds a CA');
  expect(await readRecord(source)).toEqual(before);

  const target = await openTestCore();
  await expect(restore({ ...target, trustDomain: 'other.example' }, backup)).rejects.toThrow('correct trustDomain');
  await expect(restore({ ...target, ledger: undefined }, backup)).rejects.toThrow('--no-ledger');
  expect(await target.store.kinds()).toEqual([]);
  expect(existsSync(join(target.config.dataDir, 'keys'))).toBe(false);
});

test('a key that cannot leave its store stays out of the backup, and has to be in reach of the restore', async () => {
  const files = fileKeyStore({ directory: scratch() });
  const open = async (name) => ({ ...(await files.open(name)), privateKey: undefined });
  const keystore = { ...files, type: 'sealed', open, import: undefined };
  const source = await filledCore({}, { keystore });
  const backup = await backupOf(source);
  expect(backup.snapshot.keys).toEqual([expect.not.objectContaining({ privateKey: expect.anything() })]);

  await expect(restore(await openTestCore(), backup)).rejects.toThrow('cannot leave its sealed key store');
  const target = await openTestCore({}, { keystore });
  await restore(target, backup);
  expect((await readRecord(target)).current).toEqual((await readRecord(source)).current);
});

describe('a restore of many records', () => {
  const notes = (count: number) => Array.from({ length: count }, (_, n) => ({ name: `n${n}`, value: `{"n":${n}}` }));
  const notesIn = async ({ store }) => (await store.list('note')).map(({ name, value }) => ({ name, value }));

  async function backedUp() {
    const [source, file] = [await filledCore(), newFile()];
    await source.store.apply('note', notes(2500));
    return { source, file, backup: await writeBackup(source, file, undefined) };
  }

  test('takes one commit for each thousand, and a second attempt writes only what is missing', async () => {
    const { source, backup } = await backedUp();
    const target = await openTestCore();
    const sizes = [];
    async function apply(kind, changes) {
      if (kind === 'note' && sizes.push(changes.length) === 2) throw new Error('cut off');
      return target.store.apply(kind, changes);
    }
    const counted = { ...target, store: { ...target.store, apply } };
    await expect(restore(counted, backup)).rejects.toThrow('cut off');
    await restore(counted, backup);
    expect(sizes).toEqual([1000, 1000, 1000, 500]);
    expect(await notesIn(target)).toEqual(await notesIn(source));
  });

  test('leaves no CA if the file changes after it was checked, and can be run again', async () => {
    const { source, file, backup } = await backedUp();
    const target = await openTestCore();
    const whole = readFileSync(file, 'utf8');
    const lines = whole.split('\n');
    const sealed = Buffer.from(lines[1], 'base64');
    sealed[sealed.length - 1] ^= 1;
    // Once the mark is written, only the tag at the end of the records can show it.
    function put(...args) {
      writeFileSync(file, lines.with(1, sealed.toString('base64')).join('\n'));
      return target.store.put(...args);
    }
    await expect(restore({ ...target, store: { ...target.store, put } }, backup)).rejects.toThrow('the file changed');
    await expect(ensureRecord(target)).rejects.toThrow('has not finished');

    writeFileSync(file, whole);
    await restore(target, backup);
    expect(await notesIn(target)).toEqual(await notesIn(source));
  });

  test('writes nothing if a join token cannot be read', async () => {
    const [source, target] = [await filledCore(), await openTestCore()];
    await source.store.put('join-token', 'later', '{"format":99}');
    await expect(restore(target, await backupOf(source))).rejects.toThrow('join-token/later');
    expect(await target.store.kinds()).toEqual([]);
  });

  test('has the digest that the first release left in its transfer marks', async () => {
    const { file, backup } = await backedUp();
    const [header, line] = readFileSync(file, 'utf8').split('\n');
    const { authority, records: all } = sealer(header, '').open(0, Buffer.from(line, 'base64')) as never;
    const records = all.filter(({ kind }) => kind !== OUTBOX_KIND);
    expect(backup.snapshot.digest).toBe(hash('sha256', JSON.stringify({ authority, records })));
  });
});

test('a restore into an empty ledger looks each certificate up once, to read it back', async () => {
  const [backup, target] = [await backupOf(await filledCore()), await openTestCore()];
  let lookedUp = 0;
  function find(query) {
    lookedUp += query.serials?.length ?? 0;
    return target.ledger.find(query);
  }
  await restore({ ...target, ledger: { ...target.ledger, find } }, backup);
  expect(lookedUp).toBe(1500);
});

test.each([0, 1499])('a restore notices that the ledger has lost certificate %i, and leaves no CA', async (lost) => {
  const [backup, target] = [await backupOf(await filledCore()), await openTestCore()];
  const { serial } = ledgerEntries(1, lost)[0];
  const append = (entries) => target.ledger.append(entries.filter((entry) => entry.serial !== serial));
  await expect(restore({ ...target, ledger: { ...target.ledger, append } }, backup)).rejects.toThrow(serial);
  expect(await readRecord(target)).toBeUndefined();
});

test('a backup names a record that is damaged, and leaves no file', async () => {
  const [core, file] = [await filledCore(), newFile()];
  await core.store.put('note', 'torn', '{"format":1,"no');
  expect(await writeBackup(core, file, undefined).catch(explain)).toMatch('cannot read the stored record note/torn');
  expect(readdirSync(dirname(file))).toEqual([]);
});

describe('a backup file', () => {
  const made = (async () => {
    const [core, file] = [await filledCore(), newFile()];
    await writeBackup(core, file, 'right');
    return { core, file, lines: readFileSync(file, 'utf8').trimEnd().split('\n') };
  })();

  async function readChanged(change) {
    const file = newFile();
    writeFileSync(file, change([...(await made).lines]).join('\n'));
    return readBackup(file, 'right');
  }

  test('opens only with its passphrase, and is never overwritten', async () => {
    const { core, file } = await made;
    await expect(readBackup(file, undefined)).rejects.toThrow('is encrypted; give --passphrase-file');
    await expect(readBackup(file, 'wrong')).rejects.toThrow('the passphrase is wrong');
    await expect(writeBackup(core, file, 'right')).rejects.toThrow('exists');
  });

  test('survives a BOM, CRLF line ends and a blank line at its end', async () => {
    const backup = await readChanged((lines) => [...lines, ''].map((line, n) => `${n === 0 ? '\uFEFF' : ''}${line}\r`));
    expect(await restore(await openTestCore(), backup)).toMatchObject({ certificates: 1500 });
  });

  test.each([
    ['its end is missing', 'is cut short', (lines) => lines.slice(0, -1)],
    ['it has only a header', 'is cut short', (lines) => lines.slice(0, 1)],
    ['it ends among the records', 'line 2 of', (lines) => [lines[0], lines[1].slice(0, 400)]],
    ['its records are changed', 'line 2 of', (lines) => lines.with(1, `AAAA${lines[1].slice(4)}`)],
    ['a batch is missing', 'line 3 of', (lines) => lines.toSpliced(2, 1)],
    ['a batch is changed', 'the file is damaged', (lines) => lines.with(3, `AAAA${lines[3].slice(4)}`)],
    ['its format is newer', 'upgrade Castellan', (lines) => lines.with(0, lines[0].replace(' 1 ', ' 2 '))],
    ['it is something else', 'was not written by', () => ['trustDomain: cluster.local']],
  ])('is refused if %s', async (_case, message, change) => {
    expect(await readChanged(change).catch(explain)).toMatch(message);
  });
});
