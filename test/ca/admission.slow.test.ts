import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { readBackup } from '../../src/admin/backup/backup-file.js';
import { backUp, restoreBackup } from '../../src/admin/backups.js';
import { installIntermediate, intermediateCsr } from '../../src/admin/intermediate.js';
import { check } from '../../src/app/check.js';
import { readRecord } from '../../src/ca/context.js';
import { importCa } from '../../src/istio/import.js';
import { readCertificates } from '../../src/pki/certificate.js';
import { writePrivateKey } from '../../src/pki/signer.js';
import { explain } from '../../src/runtime/errors.js';
import { createLog } from '../../src/runtime/log.js';
import { DAY, HOUR } from '../../src/runtime/time.js';
import { caNamed, certify } from '../support/chains.js';
import { scratch, writeFiles } from '../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../support/embedded.js';
import { signOffline } from '../support/offline-root.js';
import { CA_EXTENSIONS, cacerts, makeCa } from '../support/openssl.js';
import { bundleOf } from '../support/pki.js';
import { startSigner } from '../support/signer.js';
import { createCertificate, dial } from '../support/wire.js';

// Each way by which CA material comes into use, given a chain that only the handshake finds fault with, and one that
// only another peer than OpenSSL refuses.

const root = makeCa({ name: 'Root' });
const good = makeCa({}, root);
/** The same root before its renewal. What names this one's serial number no longer chains, for OpenSSL. */
const formerRoot = makeCa({ name: 'Root', key: root.key });
const PINNED = [...CA_EXTENSIONS, 'authorityKeyIdentifier=keyid,issuer:always'];
const broken = { ...makeCa({ extensions: PINNED }, formerRoot), root: root.cert };
const FAILS = /fails a mutual TLS handshake/;

const POLICIES = [...CA_EXTENSIONS, 'certificatePolicies=critical,2.999.1'];
const flawed = makeCa({ extensions: POLICIES }, root);
const WARNING = expect.stringMatching(/critical certificatePolicies extension, so rustls-webpki/);

const inDirectory = (files) => ({ mode: 'intermediate', directory: scratch(files) });
const warningsOf = async (core) =>
  (await check(core)).flatMap(({ result, detail }) => (result === 'warning' ? detail : []));

function recordingLog() {
  const warnings: string[] = [];
  const log = Object.assign(createLog('silent'), { warn: (...args) => void warnings.push(args.at(-1)) });
  return { warnings, log };
}

describe.each(['direct', 'delegated'])('a directory, with %s signing', (signing) => {
  test('fails the start and check', async () => {
    const authority = { ...inDirectory(cacerts(broken)), signing };
    await expect(startEmbedded({ authority })).rejects.toThrow(FAILS);
    const failed = (await check(await openTestCore({ authority }))).filter(({ result }) => result === 'failed');
    expect(failed[0].detail).toMatch(FAILS);
  });

  test('keeps the last good files at a reload', async () => {
    const authority = { ...inDirectory(cacerts(good)), signing };
    const ca = await startEmbedded({ authority });
    writeFiles(authority.directory, cacerts(broken));
    await ca.tick();
    expect(await ca.metric('castellan_problem{topic="authority.source"}')).toBe(1);
    expect((await ca.request()).chain.at(-1).pem).toBe(good.cert);
  });

  test('has its warnings logged once, and shown by check', async () => {
    const [authority, { log, warnings }] = [{ ...inDirectory(cacerts(flawed)), signing }, recordingLog()];
    await (await startEmbedded({ authority }, { log })).tick();
    expect(warnings.filter((warning) => warning.includes('rustls'))).toEqual([WARNING]);
    expect(await warningsOf(await openTestCore({ authority }))).toEqual([WARNING]);
  });
});

describe('an installed intermediate', () => {
  async function install(core, issuer, extensions) {
    const chain = signOffline(await intermediateCsr(core), issuer, extensions) + root.cert;
    return installIntermediate(core, { certificates: readCertificates(chain) });
  }
  const settings = () => ({ dataDir: scratch(), authority: { mode: 'intermediate' } });

  test('is not replaced by one that fails', async () => {
    const core = await openTestCore(settings());
    await install(core, root, CA_EXTENSIONS);
    const before = await readRecord(core);
    await expect(install(core, formerRoot, PINNED)).rejects.toThrow(FAILS);
    expect(await readRecord(core)).toEqual(before);
  });

  test('has its warnings shown by install, check and the log', async () => {
    const [shared, { log, warnings }] = [settings(), recordingLog()];
    const core = await openTestCore(shared);
    expect((await install(core, root, POLICIES)).warnings).toEqual([WARNING]);
    expect(await warningsOf(core)).toEqual([WARNING]);
    await startEmbedded(shared, { log });
    expect(warnings).toContainEqual(WARNING);
  });

  test('that has expired is restored, with a warning that it cannot sign', async () => {
    const [core, file] = [await openTestCore(settings()), join(scratch(), 'backup')];
    await install(core, root, CA_EXTENSIONS);
    await backUp(core, { file });
    const later = await openTestCore(settings(), { clock: () => Date.now() + 400 * DAY });
    const { changed, warnings } = await restoreBackup(later, await readBackup(file), { ledger: true });
    expect([changed, warnings]).toEqual([true, [expect.stringMatching(/will not start.*expired at/)]]);
  });
});

test('nothing is imported from istiod that fails', async () => {
  const core = await openTestCore({ authority: { mode: 'intermediate' } });
  await expect(importCa(core, bundleOf(broken), DAY)).rejects.toThrow(FAILS);
  expect(await readRecord(core)).toBeUndefined();
});

describe.each(['ra', 'intermediate'])('an upstream in %s mode', (mode) => {
  test('fails the start', async () => {
    const signer = await startSigner(Date.now, broken);
    expect(await startEmbedded({ authority: signer[mode] }).catch(explain)).toMatch(FAILS);
  });

  test('that moves to a chain that fails has no leaf passed on under it', async () => {
    const clock = movableClock();
    const signer = await startSigner(clock, good);
    const ca = await startEmbedded({ authority: { ...signer[mode], issuerTtl: '2h' } }, { clock });
    const session = await dial(ca);
    signer.ca = broken;
    clock.advance(1.2 * HOUR);
    await ca.tick();
    const { reason, certChain } = await createCertificate(session);
    const outcome = reason ?? certChain.at(-2);
    expect(outcome).toBe(mode === 'ra' ? 'upstream_reply_invalid' : good.cert);
  });

  test('has its warnings logged, and shown by check', async () => {
    const [signer, { log, warnings }] = [await startSigner(Date.now, flawed), recordingLog()];
    await (await startEmbedded({ authority: signer[mode] }, { log })).tick();
    expect(warnings).toContainEqual(WARNING);
    expect(await warningsOf(await openTestCore({ authority: signer[mode] }))).toEqual([WARNING]);
  });
});

describe('a rotation', () => {
  /** OpenSSL cannot tell two such roots apart, and takes the first in the trust bundle. */
  function namesake() {
    const extensions = { '2.5.29.14': undefined, '2.5.29.35': undefined };
    const [signer, top] = ['Signer', 'Root'].map((name) => caNamed(name, { extensions }));
    return { 'tls.key': writePrivateKey(signer.key), 'tls.crt': certify(signer, top), 'ca.crt': certify(top) };
  }

  test('does not start towards a CA that fails only beside the old root, which an emergency drops', async () => {
    const core = await openTestCore({ authority: { ...inDirectory(namesake()), next: inDirectory(namesake()) } });
    await expect(core.rotation.start()).rejects.toThrow(/two CAs have one name/);
    const { phase, epoch } = await readRecord(core);
    expect(phase).toBe('stable');
    expect((await core.rotation.emergency(epoch, { keepNew: false })).took).toBe('emergency');
  });

  test('neither switches nor replaces the root in an emergency when the new CA has gone bad', async () => {
    const clock = movableClock();
    const signer = await startSigner(clock, good);
    const core = await openTestCore({ authority: { next: signer.intermediate } }, { clock });
    await startEmbedded({ dataDir: core.config.dataDir });
    const { record } = await core.rotation.start();
    signer.ca = broken;
    await expect(core.rotation.emergency(record.epoch, { keepNew: true })).rejects.toThrow(FAILS);
    clock.advance(2 * DAY);
    await expect(core.rotation.step()).rejects.toThrow(FAILS);
    expect((await readRecord(core)).phase).toBe('publishing');
  });
});

describe('a supplied root that expires', () => {
  const brief = makeCa({ name: 'Brief', days: 2 });
  const EXPIRED = expect.stringMatching(/root "O=Example, CN=Brief" expired at .* left out of the trust bundle/);

  test.each(['directory', 'ra'])('leaves the trust bundle of a running server, with a warning (%s)', async (kind) => {
    const [clock, { log, warnings }] = [movableClock(), recordingLog()];
    const signer = await startSigner(clock, good);
    writeFileSync(signer.roots, brief.cert + root.cert);
    const files = { ...cacerts(good), 'root-cert.pem': readFileSync(signer.roots) };
    const authority = kind === 'ra' ? signer.ra : inDirectory(files);
    const ca = await startEmbedded({ authority }, { clock, log });
    expect(await ca.text('/bundle.pem')).toBe(brief.cert + root.cert);

    clock.advance(3 * DAY);
    await ca.tick();
    expect(await ca.text('/bundle.pem')).toBe(root.cert);
    expect(warnings).toContainEqual(EXPIRED);
    expect(await warningsOf(await openTestCore({ authority }, { clock }))).toEqual([EXPIRED]);
    expect(await (await startEmbedded({ authority }, { clock })).text('/bundle.pem')).toBe(root.cert);
  });

  test('when it is the one in use, new files come with advice that works', async () => {
    const clock = movableClock();
    const settings = { dataDir: scratch(), authority: inDirectory(cacerts(makeCa({}, brief))) };
    clock.advance(47 * HOUR);
    const { log } = recordingLog();
    const errors: string[] = [];
    const ca = await startEmbedded(settings, {
      clock,
      log: Object.assign(log, { error: (_, text) => errors.push(text) }),
    });
    clock.advance(2 * HOUR);
    writeFiles(settings.authority.directory, cacerts(good));
    await ca.tick();
    expect(errors).toContainEqual(
      expect.stringMatching(/chain in use expired at .* run `castellan rotate emergency`$/),
    );

    const core = await openTestCore(settings, { clock });
    await core.rotation.emergency((await readRecord(core)).epoch, { keepNew: false });
    await ca.tick();
    expect(await ca.text('/bundle.pem')).toBe(root.cert);
  });
});
