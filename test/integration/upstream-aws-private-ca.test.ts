import { expect, test } from 'vitest';
import { readCertificates } from '../../src/pki/certificate.js';
import { createCsr } from '../../src/pki/create-csr.js';
import { generateKey, localSigner, spkiOf } from '../../src/pki/signer.js';
import { explain } from '../../src/runtime/errors.js';
import { HOUR, MINUTE, SECOND } from '../../src/runtime/time.js';
import { awsPrivateCaUpstream } from '../../src/upstreams/aws-private-ca.js';
import { WEB } from '../support/castellan.js';
import { testContext } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { CA_ARN, guidePolicy, startPrivateCa } from '../support/private-ca.js';
import { freePort, launch } from '../support/process.js';
import { fromConda } from '../support/programs.js';
import { EMPTY_ORGANIZATION, upstreamContract } from '../support/upstream-contract.js';

for (const [mode, keyType, template] of [
  ['ra', 'RSA-2048', 'BlankEndEntityCertificate_APIPassthrough/V1'],
  ['intermediate', 'P-384', undefined],
]) {
  upstreamContract(`a stand-in for AWS Private CA in ${mode} mode`, async () => {
    const [aws, guarded] = [await startPrivateCa({ keyType }), await startPrivateCa()];
    aws.policy = guidePolicy(template);
    guarded.policy = guidePolicy('CodeSigningCertificate/V1');
    return {
      settings: aws.settings(mode),
      unprivileged: guarded.settings(mode),
      excusedLints: mode === 'ra' ? [EMPTY_ORGANIZATION] : [],
      missing: /AWS denies acm-pca:IssueCertificate on arn:\S+ with arn:aws:acm-pca:::template\/\w+\/V1; allow it/,
    };
  });
}

test('throttling until the timeout is an overload, and issuance that never ends is an outage', async () => {
  const [throttled, stuck] = [await startPrivateCa(), await startPrivateCa()];
  throttled.fail('IssueCertificate', 'ThrottlingException');
  stuck.polls = Infinity;
  const csr = await createCsr(localSigner(await generateKey('P-256')), { uris: [WEB] });
  const [overload, outage] = await Promise.all(
    [throttled, stuck].map(async ({ server }) => {
      const options = {
        arn: CA_ARN,
        endpoint: server.origin,
        template: 'EndEntityCertificate/V1',
        timeout: 6 * SECOND,
      };
      const upstream = await awsPrivateCaUpstream(options, testContext());
      return upstream.signLeaf({ csr, keyFamily: 'ECDSA', id: WEB, hosts: [], ttl: HOUR }).catch((error) => error);
    }),
  );
  expect(overload).toMatchObject({ reason: 'upstream_overloaded' });
  expect(explain(outage)).toMatch(/^no certificate came within upstream.timeout: RequestInProgressException/);
});

// moto grants a year whatever is asked, and makes no CAs, so Castellan would refuse what it signs.
test("moto, a second reading of AWS's API, understands our calls and we understand its replies", async () => {
  const [program, port] = [await fromConda('moto', 'moto_server'), await freePort()];
  const endpoint = `http://127.0.0.1:${port}`;
  await launch(program, ['-H', '127.0.0.1', '-p', String(port)]).until(() => fetch(`${endpoint}/moto-api/`));
  async function setUp(action: string, input: object) {
    const authorization = 'AWS4-HMAC-SHA256 Credential=test/20260101/eu-west-1/acm-pca/aws4_request, Signature=0';
    const headers = { authorization, 'content-type': 'application/x-amz-json-1.1', 'x-amz-target': action };
    return (await fetch(endpoint, { method: 'POST', headers, body: JSON.stringify(input) })).json();
  }
  const { CertificateAuthorityArn: arn } = await setUp('ACMPrivateCA.CreateCertificateAuthority', {
    CertificateAuthorityType: 'ROOT',
    CertificateAuthorityConfiguration: { KeyAlgorithm: 'RSA_2048', Subject: { CommonName: 'Company' } },
  });
  const signer = localSigner(await generateKey('P-256'));
  const csr = await createCsr(signer, { uris: [WEB] });
  async function sign(arn: string) {
    const options = { arn, endpoint, template: 'EndEntityCertificate/V1', timeout: 3 * MINUTE };
    const upstream = await awsPrivateCaUpstream(options, testContext());
    return upstream.signLeaf({ csr, keyFamily: 'ECDSA', id: WEB, hosts: [], ttl: HOUR }).finally(upstream.close);
  }
  expect(await sign(arn).catch(explain)).toMatch(/the CA is PENDING_CERTIFICATE/);
  expect(await sign(`${arn}0`).catch(explain)).toMatch(/AWS has no such CA/);

  const { cert } = makeCa();
  const imported = { CertificateAuthorityArn: arn, Certificate: Buffer.from(cert).toString('base64') };
  await setUp('ACMPrivateCA.ImportCertificateAuthorityCertificate', imported);
  const [leaf, issuer] = readCertificates(await sign(arn));
  expect(leaf).toMatchObject({ uris: [WEB], spki: spkiOf(signer.publicKey) });
  expect(issuer.serial).toBe(readCertificates(cert)[0].serial);
});
