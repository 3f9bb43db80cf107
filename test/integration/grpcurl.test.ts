import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { opensslVerify } from '../support/openssl.js';
import { certificateOf, keyOf, opensslCsr } from '../support/pki.js';
import { run } from '../support/process.js';
import { fromConda } from '../support/programs.js';

const SERVICE = 'istio.v1.auth.IstioCertificateService';
let grpcurl;

beforeAll(async () => {
  const [program, ca] = [await fromConda('grpcurl', 'grpcurl'), await startEmbedded()];
  const roots = join(scratch({ roots: ca.roots() }), 'roots');
  grpcurl = (flags, target) => run(program, ['-cacert', roots, ...flags, ca.address, target]);
});

test('grpcurl finds the services by reflection, and asks after their health', async () => {
  expect((await grpcurl([], 'list')).stdout.split('\n')).toEqual(
    expect.arrayContaining([SERVICE, 'grpc.health.v1.Health']),
  );
  const { stdout } = await grpcurl(['-d', JSON.stringify({ service: SERVICE })], 'grpc.health.v1.Health/Check');
  expect(JSON.parse(stdout)).toEqual({ status: 'SERVING' });
});

test('grpcurl gets a certificate with no proto file', async () => {
  const request = {
    csr: opensslCsr(keyOf('Ed25519')),
    validity_duration: 600,
    metadata: { ImpersonatedIdentity: WEB },
  };
  const flags = ['-H', 'authorization: Bearer web-token', '-d', JSON.stringify(request)];
  const { stdout, stderr } = await grpcurl(flags, `${SERVICE}/CreateCertificate`);
  expect(stderr).toBe('');
  const [leaf, roots] = JSON.parse(stdout).certChain;
  expect(opensslVerify(leaf, roots)).toBe('OK');
  const { uris, notBefore, notAfter } = certificateOf(leaf);
  expect(uris).toEqual([WEB]);
  expect(notAfter - notBefore).toBeLessThanOrEqual(660_000);
});

test('grpcurl shows a refusal with its reason', async () => {
  expect((await grpcurl(['-d', '{}'], `${SERVICE}/CreateCertificate`)).stderr).toMatch(
    /Unauthenticated\s+Message: credential_missing/,
  );
});
