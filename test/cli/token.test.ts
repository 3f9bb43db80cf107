import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { fileKeyStore } from '../../keystores/file.js';
import { enroll } from '../../src/agent/identity/enroll.js';
import { createClient } from '../../src/client/client.js';
import { requestSvid } from '../../src/client/svid.js';
import { createJoinToken } from '../../src/enrolment/join-tokens.js';
import { readPrivateKey } from '../../src/pki/signer.js';
import { HOUR } from '../../src/runtime/time.js';
import { API, WEB, writeConfig } from '../support/castellan.js';
import { admin, adminJson, castellan } from '../support/command.js';
import { scratch } from '../support/directory.js';
import { openTestCore, startEmbedded } from '../support/embedded.js';
import { cacerts, makeCa } from '../support/openssl.js';
import { certificateOf, craftCsr } from '../support/pki.js';
import { bearer, createCertificate, dial } from '../support/wire.js';

const dataDir = scratch();
const config = writeConfig({ dataDir });
let ca, store;

beforeAll(async () => {
  ca = await startEmbedded({ dataDir });
  ({ store } = await openTestCore({ dataDir }));
});

function newToken(terms = {}) {
  const pins = [certificateOf(ca.roots()).caId];
  return createJoinToken(store, {
    id: WEB,
    pins,
    createdAt: Date.now(),
    expiresAt: Date.now() + HOUR,
    uses: 1,
    ...terms,
  });
}

const outcome = (token, from = ca) =>
  from.request({ token }).then(
    ({ id }) => id,
    ({ reason }) => reason,
  );

test('create prints only the token, list shows its use without its secret, and revoke ends it', async () => {
  const { stdout, stderr } = await castellan([
    'token',
    'create',
    '--id',
    API,
    '--uses',
    '2',
    '--ttl',
    '10m',
    '--config',
    config,
  ]);
  expect([stdout, stderr]).toEqual([expect.stringMatching(/^cjt1\.\S+\n$/), '']);
  const [, name, secret] = stdout.split('.');
  expect(await outcome(stdout.trim())).toBe(API);

  const listed = await adminJson(config, 'token', 'list');
  expect(listed).toMatchObject([{ name, id: API, state: 'open', used: 1, uses: 2 }]);
  expect(Date.parse(listed[0].expiresAt)).toBeLessThanOrEqual(Date.now() + 600_000);
  expect(JSON.stringify(listed)).not.toContain(secret);

  expect(await admin(config, 'token', 'revoke', stdout)).toBe(`Revoked join token ${name}.`);
  expect(await outcome(stdout.trim())).toBe('token_revoked');
});

test('of many machines that race for a token at two replicas, only as many as it has uses get in', async () => {
  const replica = await startEmbedded({ dataDir });
  const token = await newToken({ uses: 2 });
  const outcomes = await Promise.all(Array.from({ length: 8 }, (_, i) => outcome(token, i % 2 ? ca : replica)));
  expect(outcomes.sort()).toEqual([WEB, WEB, ...Array(6).fill('token_spent')]);
});

test('a refused request spends nothing, and a retry with the same key succeeds', async () => {
  const token = await newToken();
  const session = await dial(ca);
  const reasons = [];
  for (const request of [
    { csr: 'junk' },
    { metadata: { ImpersonatedIdentity: API } },
    { csr: craftCsr({}) },
    { csr: craftCsr({}) },
  ]) {
    reasons.push((await createCertificate(session, request, bearer(token))).reason);
  }
  expect(reasons).toEqual(['csr_invalid', 'impersonation_denied', undefined, undefined]);
  expect(await outcome(token)).toBe('token_spent');
});

test('a token that has expired, has the wrong secret or is cut short is refused', async () => {
  const token = await newToken();
  expect(await outcome(await newToken({ expiresAt: Date.now() }))).toBe('token_expired');
  expect(await outcome(token.replace(token.split('.')[2], 'A'.repeat(43)))).toBe('token_unknown');
  expect(await outcome(token.slice(0, -1))).toBe('token_malformed');
  expect(await outcome(token)).toBe(WEB);
});

describe('enroll', () => {
  /** A verifier that notes every token that reaches it. */
  function observer() {
    const tokens = [];
    const verifiers = [{ type: 'observer', verify: async ({ token }) => void tokens.push(token) }];
    return { tokens, verifiers };
  }

  test('does not send the token to another CA', async () => {
    const { tokens, verifiers } = observer();
    const other = await startEmbedded({}, { verifiers });
    const token = await newToken();
    const { code, stderr } = await castellan([
      'enroll',
      '--server',
      other.address,
      '--token',
      token,
      '--out',
      scratch(),
    ]);
    expect([code, stderr]).toEqual([1, expect.stringContaining('the token was not sent')]);
    expect(tokens).toEqual([]);
  });

  test('does not send the token to a server that serves the right root but has no certificate under it', async () => {
    const { tokens, verifiers } = observer();
    const own = makeCa();
    const directory = scratch({ ...cacerts(own), 'root-cert.pem': own.root + ca.roots() });
    const other = await startEmbedded({ authority: { mode: 'intermediate', directory } }, { verifiers });
    await expect(enroll({ server: other.address, token: await newToken(), directory: scratch() })).rejects.toThrow(
      'certificate',
    );
    expect(tokens).toEqual([]);
  });

  test('gets in with the same key after the token was spent and the reply lost', async () => {
    let lose = true;
    const keys = fileKeyStore({ directory: join(dataDir, 'keys') });
    async function open(reference) {
      const signer = await keys.open(reference);
      const sign = (data) => (lose && data.includes(WEB) ? Promise.reject(new Error('lost')) : signer.sign(data));
      return { ...signer, sign };
    }
    const flaky = await startEmbedded({ dataDir }, { keystore: { ...keys, open } });
    const options = { server: flaky.address, token: await newToken(), directory: scratch() };
    await expect(enroll(options)).rejects.toMatchObject({ kind: 'unavailable' });
    // What a lost reply leaves: the token is spent on the key that waits in the directory.
    const key = readPrivateKey(readFileSync(join(options.directory, '.pending-key.pem'), 'utf8'));
    const client = createClient({ server: ca.address, roots: ca.roots() });
    await requestSvid(client, key, { token: options.token }).finally(() => client.close());
    expect(await outcome(options.token)).toBe('token_spent');
    lose = false;
    expect((await enroll(options)).id).toBe(WEB);
  });

  test('takes another kind of token from a file, given the roots, and leaves a good set alone when it fails', async () => {
    const cwd = scratch({ token: '\uFEFFweb-token\r\n', 'roots.pem': ca.roots().replaceAll('\n', '\r\n') });
    const command = ['enroll', '--server', ca.address, '--out', 'web'];
    expect(await castellan([...command, '--token-file', 'token', '--ca-file', 'roots.pem'], { cwd })).toMatchObject({
      code: 0,
    });
    const files = () => ['key.pem', 'cert-chain.pem'].map((name) => readFileSync(join(cwd, 'web', name), 'utf8'));
    const before = files();
    expect(await castellan([...command, '--token', 'guess', '--ca-file', 'roots.pem'], { cwd })).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('credential_unknown'),
    });
    expect(files()).toEqual(before);
  });
});
