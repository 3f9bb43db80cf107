import { hostname, userInfo } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readBackup } from '../../src/admin/backup/backup-file.js';
import { backUp, migrateCa, restoreBackup } from '../../src/admin/backups.js';
import { installIntermediate, intermediateCsr } from '../../src/admin/intermediate.js';
import { exportIstio, importIstio } from '../../src/admin/istio.js';
import { forgetMachines } from '../../src/admin/machines.js';
import { addRevocation, liftRevocation } from '../../src/admin/revocations.js';
import { previewEmergency, previewRotation, rotate, rotateInEmergency } from '../../src/admin/rotation.js';
import { createToken, revokeToken } from '../../src/admin/tokens.js';
import { ensureRecord } from '../../src/ca/continuity/creation.js';
import { readCertificates } from '../../src/pki/certificate.js';
import { DAY } from '../../src/runtime/time.js';
import { WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../support/embedded.js';
import { signOffline } from '../support/offline-root.js';
import { cacerts, makeCa } from '../support/openssl.js';
import { startSigner } from '../support/signer.js';

const OPERATOR = { user: userInfo().username, host: hostname() };
const INTERMEDIATE = { authority: { mode: 'intermediate' } };

async function place(settings = {}) {
  const all = { dataDir: scratch(), ...settings };
  return {
    core: await openTestCore(all),
    settings: all,
    /** Runs a server for a moment, and gives its lines of these kinds. */
    async served(...kinds: string[]) {
      const ca = await startEmbedded(all);
      await ca.stop();
      return ca.audited(...kinds);
    },
  };
}

test('what is done while the server is down is in its log once it runs, with no secret, and only once', async () => {
  const { core, served } = await place();
  const { token, name } = await createToken(core, { id: WEB });
  await revokeToken(core, token);
  await expect(forgetMachines(core, { name: token })).rejects.toThrow('no machine');
  await addRevocation(core, { id: WEB, reason: 'stolen\n{"audit":"admin"}' });
  await liftRevocation(core, { id: WEB });
  const [file, directory] = [join(scratch(), 'backup'), scratch()];
  await backUp(core, { file, passphrase: 'open sesame' });
  await exportIstio(core, { directory });

  const lines = await served('admin');
  expect(lines).toMatchObject(
    [
      { command: 'token create', id: WEB, name, uses: 1 },
      { command: 'token revoke', id: WEB, name },
      { command: 'revoke', id: WEB, reason: expect.stringContaining('stolen') },
      { command: 'revoke --undo', id: WEB },
      { command: 'backup', file, encrypted: true, keys: 1 },
      { command: 'export istio', destination: directory, written: true },
    ].map((line) => ({ ...line, outcome: 'done', by: OPERATOR })),
  );
  for (const secret of [token.split('.')[2], 'sesame', 'PRIVATE']) expect(JSON.stringify(lines)).not.toContain(secret);
  expect(await served('admin')).toEqual([]);
});

test("a CA's creation is audited, whether a server or a command brings it about", async () => {
  const ca = await startEmbedded();
  const roots = [{ sha256: readCertificates(ca.roots())[0].fingerprint }];
  expect(ca.audited('ca-created')).toMatchObject([{ mode: 'self-signed', roots, by: { server: hostname() } }]);
  const { core, served } = await place();
  await createToken(core, { id: WEB });
  expect(await served('ca-created')).toMatchObject([{ by: OPERATOR }]);
});

test('two running replicas write one line between them', async () => {
  const { core, settings } = await place();
  const replicas = [await startEmbedded(settings), await startEmbedded(settings)];
  const lines = () => replicas.flatMap((ca) => ca.audited('admin'));
  await replicas[0].request({ token: (await createToken(core, { id: WEB })).token });
  const [machine] = await forgetMachines({ ...core, clock: () => Date.now() + 2 * DAY }, { idle: DAY });
  await expect.poll(lines).toContainEqual(expect.objectContaining({ command: 'machines forget', machines: [machine] }));
  for (const ca of replicas) await ca.stop();
  expect(lines()).toHaveLength(2);
});

test("a command's rotation step is audited, and one that takes none leaves no line", async () => {
  const { core, served } = await place();
  await ensureRecord(core);
  await rotate(core, 'step');
  await previewRotation(core, 'start');
  const { other } = await rotate(core, 'start');
  await rotate(core, 'abort');
  await rotateInEmergency(core, { ...(await previewEmergency(core, { keepNew: false })), keepNew: false });
  const lines = await served('admin', 'rotation');
  expect(lines.map(({ command, step }) => command ?? step)).toEqual(
    ['start', 'abort', 'emergency'].flatMap((step) => [step, `rotate ${step}`]),
  );
  expect(lines[0]).toMatchObject({ phase: 'publishing', other: [{ sha256: other[0].sha256 }], by: OPERATOR });
});

test('a server audits its rotation step, its delegated issuer and its own certificate', async () => {
  const settings = { dataDir: scratch(), rotation: { maxAge: '7d' }, authority: { signing: 'delegated' } };
  await ensureRecord(await openTestCore(settings, { clock: () => Date.now() - 8 * DAY }));
  const ca = await startEmbedded(settings);
  const [, issuer] = (await ca.request()).chain;
  expect(ca.audited('rotation', 'delegated-issuer', 'serving-certificate')).toMatchObject(
    [
      // The coming root's trial.
      { audit: 'delegated-issuer' },
      { audit: 'rotation', step: 'start' },
      { audit: 'delegated-issuer', sha256: issuer.fingerprint, serial: issuer.serial },
      { audit: 'serving-certificate', id: ca.config.server.id, hosts: ['localhost', '127.0.0.1'] },
    ].map((line) => ({ ...line, by: { server: hostname() } })),
  );
});

test('a server audits each intermediate that an upstream signs for it, and each certificate of its own', async () => {
  const clock = movableClock();
  const ca = await startEmbedded(
    { authority: (await startSigner(clock, makeCa({}, makeCa()))).intermediate },
    { clock },
  );
  const [, first] = (await ca.request()).chain;
  clock.advance(3 * DAY);
  await ca.tick();
  const line = { upstream: expect.any(String), issuer: expect.stringContaining('Test Intermediate') };
  expect(ca.audited('delegated-issuer')).toMatchObject([{ ...line, serial: first.serial }, line]);
  expect(new Set(ca.audited('serving-certificate').map(({ serial }) => serial)).size).toBeGreaterThan(1);
});

test('a CSR that is made before there is a CA is audited, with its installation', async () => {
  const { core, served } = await place(INTERMEDIATE);
  const root = makeCa();
  const certificates = readCertificates(signOffline(await intermediateCsr(core), root) + root.cert);
  await installIntermediate(core, { certificates });
  expect(await served('admin')).toMatchObject([
    { command: 'intermediate csr', key: { store: 'file' } },
    { command: 'intermediate install', took: 'installed', certificate: { sha256: certificates[0].fingerprint } },
  ]);
});

test('an import into an empty store is audited, with the issuer that it tried out', async () => {
  const { core, served } = await place({ authority: { mode: 'intermediate', signing: 'delegated' } });
  const directory = scratch(cacerts(makeCa({}, makeCa())));
  await importIstio(core, { directory, leafTtl: DAY });
  expect((await served('admin', 'delegated-issuer')).filter(({ by }) => by.user)).toMatchObject([
    { audit: 'delegated-issuer' },
    { command: 'import istio', origin: directory, imported: true },
  ]);
});

test('a command that fails on an empty store leaves it empty', async () => {
  const { core } = await place();
  await expect(revokeToken(core, '0'.repeat(16))).rejects.toThrow('there is no join token');
  await expect(backUp(core, { file: join(scratch(), 'backup') })).rejects.toThrow('there is no CA');
  expect(await core.store.kinds()).toEqual([]);
});

test('lines that wait go through a backup', async () => {
  const [source, target, file] = [await place(), await place(), join(scratch(), 'backup')];
  await createToken(source.core, { id: WEB });
  await backUp(source.core, { file });
  await restoreBackup(target.core, await readBackup(file, undefined), { ledger: true });
  expect(await target.served('admin')).toMatchObject([{ command: 'token create' }, { command: 'restore', keys: 1 }]);
});

test('lines that wait go through a migration, and a later one at the source does not count as a change', async () => {
  const [source, target] = [await place(), await place()];
  const migrate = () => migrateCa(source.core, target.core, { from: 'old.yaml', ledger: true });
  await createToken(source.core, { id: WEB });
  await migrate();
  await exportIstio(source.core, { directory: scratch() });
  expect(await migrate()).toEqual({ changed: false });
  expect(await target.served('admin')).toMatchObject([
    { command: 'token create' },
    { command: 'migrate', from: 'old.yaml' },
  ]);
});
