import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { enroll } from '../../src/agent/identity/enroll.js';
import { check } from '../../src/app/check.js';
import { createClient } from '../../src/client/client.js';
import { createJoinToken } from '../../src/enrolment/join-tokens.js';
import { readCertificates, writeCertificates } from '../../src/pki/certificate.js';
import { createCsr } from '../../src/pki/create-csr.js';
import { generateKey, localSigner, writePrivateKey } from '../../src/pki/signer.js';
import { HOUR } from '../../src/runtime/time.js';
import { API, admin, WEB, writeConfig } from './castellan.js';
import { scratch } from './directory.js';
import { openTestCore, startEmbedded } from './embedded.js';
import { checkWithGo } from './interop.js';
import { makeCa, opensslVerify } from './openssl.js';
import { rootsFile } from './signer.js';

export interface UpstreamUnderTest {
  /** With an `authority` block. */
  settings: { authority: { mode: string; roots: string }; [key: string]: unknown };
  /** The same, with a credential that may not sign, and what `check` must say about that. */
  unprivileged: Record<string, unknown>;
  missing: RegExp;
  /** The name in the server's certificate, if it is not 127.0.0.1. */
  serverName?: string;
  /** What zlint finds in the upstream's own encoding of a leaf. */
  excusedLints?: string[];
}

/** zlint's objection to the `O=""` of Istio's agent, where an upstream copies the subject. */
export const EMPTY_ORGANIZATION = 'e_subject_printable_string_badalpha';

/** The first block in `language` of a page under docs/ that has `word`, so that tests run under the documented policies. */
export function documented(language: string, word: string, path = 'reference/upstreams.md') {
  const page = readFileSync(new URL(`../../docs/${path}`, import.meta.url), 'utf8');
  const blocks = [...page.matchAll(/^```(\w+)\n(.*?)^```$/gms)];
  const block = blocks.find(([, kind, text]) => kind === language && text.includes(word));
  if (!block) throw new Error(`docs/${path} has no ${language} block with ${word}`);
  return block[2];
}

export const failuresOf = async (settings: Record<string, unknown>) =>
  (await check(await openTestCore(settings))).filter(({ result }) => result === 'failed').map(({ detail }) => detail);

/** What a CA must do over any upstream, in either mode. */
export function upstreamContract(title: string, setUp: () => Promise<UpstreamUnderTest>) {
  describe(`${title} keeps the upstream contract`, () => {
    let given: UpstreamUnderTest;
    let ca: Awaited<ReturnType<typeof startEmbedded>>;
    let core: Awaited<ReturnType<typeof openTestCore>>;
    let roots: string;
    const request = (options: object) => ca.request({ serverName: given.serverName, ...options });

    beforeAll(async () => {
      given = await setUp();
      const settings = { ...given.settings, dataDir: scratch() };
      ca = await startEmbedded(settings);
      core = await openTestCore(settings);
      roots = readFileSync(given.settings.authority.roots, 'utf8');
    });

    test.each(['P-256', 'P-384', 'RSA-2048'])('a %s key gets a chain that OpenSSL accepts', async (keyType) => {
      const { id, chain } = await request({ token: 'web-token', keyType, ttl: HOUR });
      expect(id).toBe(WEB);
      expect(opensslVerify(writeCertificates(chain), roots, '-purpose', 'sslclient')).toBe('OK');
      expect(opensslVerify(writeCertificates(chain), roots, '-purpose', 'sslserver')).toBe('OK');
      expect(Math.abs(chain[0].notAfter - Date.now() - HOUR)).toBeLessThan(HOUR / 10);
    });

    test("the CSRs of Istio's clients get certificates that go-spiffe and zlint accept", async () => {
      const { serverName, excusedLints } = given;
      expect(await checkWithGo(ca, { serverName, excusedLints })).toHaveLength(4);
    });

    test('it serves the configured roots, and records and audits the serial', async () => {
      const svid = await request({ token: 'api-token' });
      const { serial } = svid.chain[0];
      expect(writeCertificates(svid.roots)).toBe(writeCertificates(readCertificates(roots)));
      expect(await core.ledger.find({ serial, limit: 1 })).toMatchObject([{ id: API, verifier: 'static-token' }]);
      expect(ca.audit()).toContainEqual(expect.objectContaining({ audit: 'issued', id: API, serial }));
    });

    test('a CSR that names someone else never gets that name', async () => {
      const client = createClient({ server: ca.address, serverName: given.serverName, roots });
      const csr = await createCsr(localSigner(await generateKey('P-256')), { uris: [API] });
      const outcome = await client.createCertificate({ csr, token: 'web-token' }).then(
        ({ chain }) => readCertificates(chain[0])[0].uris,
        ({ reason }) => reason,
      );
      client.close();
      expect(outcome).toEqual(given.settings.authority.mode === 'ra' ? 'csr_not_forwardable' : [WEB]);
    });

    test('many requests at once each get their own certificate', async () => {
      const tokens = Array.from({ length: 12 }, (_, n) => (n % 2 ? 'web-token' : 'api-token'));
      const svids = await Promise.all(tokens.map((token) => request({ token })));
      expect(svids.map(({ id }) => id)).toEqual(tokens.map((token) => (token === 'web-token' ? WEB : API)));
    });

    test('a machine enrols with a join token, renews by certificate, and is revoked by its first serial', async () => {
      const pins = readCertificates(roots).map(({ caId }) => caId);
      const terms = { id: WEB, pins, createdAt: Date.now(), expiresAt: Date.now() + HOUR, uses: 1 };
      const token = await createJoinToken(core.store, terms);
      const directory = scratch();
      const first = await enroll({
        server: ca.address,
        serverName: given.serverName,
        token,
        directory,
        keyType: 'P-256',
      });
      const [key, chain] = ['key.pem', 'cert-chain.pem'].map((name) => readFileSync(join(directory, name), 'utf8'));
      const second = await request({ identity: { key, chain } });

      const [{ lineage }] = await core.ledger.find({ serial: first.chain[0].serial, limit: 1 });
      const serials = (await core.ledger.find({ lineage, limit: 10 })).map(({ serial }) => serial);
      expect(serials.sort()).toEqual([first.chain[0].serial, second.chain[0].serial].sort());

      await admin(
        writeConfig({ ...given.settings, dataDir: ca.config.dataDir }),
        'revoke',
        '--serial',
        first.chain[0].serial,
      );
      const renewed = { key: writePrivateKey(second.key), chain: writeCertificates(second.chain) };
      await expect.poll(() => request({ identity: renewed }).catch(({ reason }) => reason)).toBe('revoked');
      expect((await request({ token: 'web-token' })).id).toBe(WEB);
    });

    test('it is ready, and check passes', async () => {
      expect((await ca.get('/readyz')).status).toBe(200);
      expect(await failuresOf(given.settings)).toEqual([]);
    });

    test('check names a missing permission', async () => {
      expect((await failuresOf(given.unprivileged))[0]).toMatch(given.missing);
    });

    test('a chain to a root that is not configured is refused', async () => {
      const authority = { ...given.settings.authority, roots: rootsFile(makeCa().root) };
      expect((await failuresOf({ ...given.settings, authority }))[0]).toMatch(/not among the trusted roots/);
    });
  });
}
