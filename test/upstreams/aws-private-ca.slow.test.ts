import { describe, expect, onTestFinished, test } from 'vitest';
import { check } from '../../src/app/check.js';
import { createCaCsr } from '../../src/pki/ca-csr.js';
import { readCertificates } from '../../src/pki/certificate.js';
import { createCsr } from '../../src/pki/create-csr.js';
import { generateKey, localSigner } from '../../src/pki/signer.js';
import { explain } from '../../src/runtime/errors.js';
import { DAY, HOUR, MINUTE, SECOND } from '../../src/runtime/time.js';
import { regionalEndpoint } from '../../src/upstreams/aws-private-ca.js';
import { caUpstreamSettings, leafUpstreamSettings, openUpstream } from '../../src/upstreams/registry.js';
import { WEB } from '../support/castellan.js';
import { movableClock, openTestCore, startEmbedded, testContext } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { CA_ARN, startPrivateCa } from '../support/private-ca.js';
import { startSts } from '../support/sts.js';

const root = makeCa({ days: 3650 });
const key = localSigner(await generateKey('P-256'));
const csr = await createCsr(key, { uris: [WEB] });

async function setUp(fields: object = {}, options: object = {}, schema = leafUpstreamSettings) {
  const clock = movableClock();
  const aws = await startPrivateCa({ clock, root, ...options });
  aws.polls = 0;
  const settings = schema.parse(aws.settings('ra', fields).authority.upstream);
  const upstream = await openUpstream(settings, '', testContext(clock));
  onTestFinished(() => upstream.close().then(aws.server.stop));
  const ask = (request: object = {}) =>
    upstream.signLeaf({ csr, keyFamily: 'ECDSA', id: WEB, hosts: [], ttl: HOUR, ...request });
  const sign = async (request?: object) => readCertificates(await ask(request))[0];
  return { aws, clock, upstream, sign, failure: (request?: object) => ask(request).catch((error) => error) };
}

describe('what is asked for', () => {
  test.each([
    ['P-256', 'SHA256WITHECDSA'],
    ['P-384', 'SHA384WITHECDSA'],
    ['RSA-2048', 'SHA256WITHRSA'],
  ])('a CA with a %s key signs by %s', async (keyType, SigningAlgorithm) => {
    const { aws, sign } = await setUp({}, { keyType });
    await sign();
    expect(aws.inputsOf('IssueCertificate')).toMatchObject([{ SigningAlgorithm }]);
  });

  test('only an RSA key gets keyEncipherment, unless the template fixes the usages', async () => {
    const { sign } = await setUp();
    expect([(await sign()).keyUsage, (await sign({ keyFamily: 'RSA' })).keyUsage]).toEqual([0x80, 0xa0]);
    const fixed = await setUp({ template: 'EndEntityCertificate/V1' });
    expect((await fixed.sign()).keyUsage).toBe(0xa0);
    expect(fixed.aws.inputsOf('IssueCertificate')[0]).not.toHaveProperty('ApiPassthrough');
  });

  test("a lifetime ends with the CA's, and a reissued CA certificate is noticed", async () => {
    const { aws, clock, sign, failure } = await setUp();
    const end = Math.floor((clock() + 2 * DAY) / SECOND);
    aws.description.NotAfter = end;
    expect((await sign({ ttl: 4 * DAY })).notAfter).toBe(end * SECOND);
    clock.advance(3 * DAY);
    expect(explain(await failure())).toMatch(/the CA expired at .*; renew its certificate/);
    aws.description.NotAfter += (30 * DAY) / SECOND;
    clock.advance(5 * MINUTE);
    expect((await sign({ ttl: 4 * DAY })).notAfter).toBeGreaterThan(clock() + 3 * DAY);
  });

  test('a CA in short-lived mode is asked for less than seven days', async () => {
    const { aws, clock, sign } = await setUp();
    aws.description.UsageMode = 'SHORT_LIVED_CERTIFICATE';
    expect(((await sign({ ttl: 30 * DAY })).notAfter - clock()) / DAY).toBeCloseTo(6.9, 1);
  });

  test("a pod's role is assumed once, and its session token is sent", async () => {
    const sts = await startSts(0);
    const { aws, sign } = await setUp();
    await sign();
    expect(sts.requests).toHaveLength(1);
    for (const { headers } of aws.calls)
      expect([headers.authorization, headers['x-amz-security-token']]).toEqual([
        expect.stringMatching(/=from-sts\//),
        'test',
      ]);
  });
});

test('check says what the guide expects, at the cost that it states', async () => {
  const { aws } = await setUp();
  const lines = await check(await openTestCore(aws.settings('intermediate')));
  expect(lines.map(({ detail }) => detail).join('\n')).toMatch(/AWS Private CA arn:\S+ .* can sign under/);
  expect(aws.certificates.size).toBe(2);
});

describe('retries', () => {
  test('lost replies, throttling and slow issuance cost one certificate, and the next request gets its own', async () => {
    const { aws, sign } = await setUp();
    aws.polls = 1;
    aws.fail('IssueCertificate', 'lost reply', 1);
    aws.fail('IssueCertificate', 'com.amazonaws.acmpca#ThrottlingException:http://example.test/', 1);
    aws.fail('GetCertificate', 'InternalFailure', 1);
    const first = await sign();
    expect([aws.inputsOf('IssueCertificate').length, aws.certificates.size]).toEqual([3, 1]);
    aws.polls = 0;
    expect((await sign()).serial).not.toBe(first.serial);
    expect(aws.inputsOf('DescribeCertificateAuthority')).toHaveLength(1);
  });

  test('an intermediate that is asked for again and again is billed six times an hour', async () => {
    const { aws, clock, upstream } = await setUp({}, {}, caUpstreamSettings);
    const request = { csr: await createCaCsr(key, { trustDomain: 'cluster.local' }), commonName: '', ttl: 4 * DAY };
    const ask = () => upstream.signCa(request).then((pem) => readCertificates(pem)[0].isCa, explain);
    aws.fail('IssueCertificate', 'InvalidStateException', 7);
    aws.fail('GetCertificate', 'AccessDeniedException');
    for (let made = 0; made < 7 + 6; made++) expect(await ask()).toMatch(/InvalidState|AccessDenied/);
    aws.heal();
    expect(await ask()).toMatch(/billed for 6 intermediates within 1h, so the next must wait; run castellan check/);
    expect(aws.certificates.size).toBe(6);
    clock.advance(HOUR);
    expect(await ask()).toBe(true);
  });

  test('an RA that cannot fetch its certificates pays for one trial a minute, and then recovers', async () => {
    const { aws, clock } = await setUp();
    const ca = await startEmbedded(aws.settings('ra'), { clock });
    const ready = async () => {
      await ca.tick();
      return (await ca.get('/readyz')).status;
    };
    aws.fail('GetCertificate', 'AccessDeniedException');
    await expect(ca.request()).rejects.toMatchObject({ reason: 'upstream_unavailable' });
    clock.advance(MINUTE);
    await expect.poll(ready).toBe(503);
    aws.heal();
    const billed = aws.certificates.size;
    clock.advance(10 * SECOND);
    expect(await ready()).toBe(503);
    clock.advance(MINUTE);
    await expect.poll(ready).toBe(200);
    expect(aws.certificates.size).toBe(billed + 1);
  });

  test('closing ends a call under way', async () => {
    const { aws, upstream, failure } = await setUp();
    aws.fail('GetCertificate', 'silence');
    const waiting = failure();
    await expect.poll(() => aws.inputsOf('GetCertificate'), { interval: 10 }).toHaveLength(1);
    await upstream.close();
    expect(explain(await waiting)).toMatch(/the CA is stopping/);
  });
});

describe('failures', () => {
  test.each([
    [
      'DescribeCertificateAuthority',
      'AccessDeniedException',
      /^AWS denies acm-pca:DescribeCertificateAuthority on arn/,
    ],
    ['DescribeCertificateAuthority', 'ResourceNotFoundException', /^AWS has no such CA; check upstream.arn/],
    ['IssueCertificate', 'LimitExceededException', /^acm-pca:IssueCertificate failed: LimitExceededException/],
    ['GetCertificate', 'RequestFailedException', /^acm-pca:GetCertificate failed: RequestFailedException/],
  ])('%s with %s is an outage, and is not retried', async (action, type, message) => {
    const { aws, failure } = await setUp();
    aws.fail(action, type);
    const error = await failure();
    expect([error.name, explain(error)]).toEqual(['Error', expect.stringMatching(message)]);
    expect(aws.inputsOf(action)).toHaveLength(1);
  });

  test('a CSR that AWS cannot use is a refusal', async () => {
    const { failure } = await setUp();
    expect(await failure({ csr: await createCsr(key) })).toMatchObject({ reason: 'upstream_invalid' });
  });

  test('a CA that cannot sign for a mesh is asked for nothing, until it is enabled', async () => {
    const { aws, sign, failure } = await setUp();
    const configuration = aws.description.CertificateAuthorityConfiguration;
    configuration.KeyAlgorithm = 'ML_DSA_65';
    expect(explain(await failure())).toMatch(/the CA's key is ML_DSA_65/);
    [configuration.KeyAlgorithm, aws.description.Status] = ['EC_prime256v1', 'DISABLED'];
    expect(explain(await failure())).toMatch(/the CA is DISABLED/);
    expect(aws.inputsOf('IssueCertificate')).toEqual([]);
    aws.description.Status = 'ACTIVE';
    expect((await sign()).uris).toEqual([WEB]);
  });

  test('a wrong secret, and a server that is not AWS, are named', async () => {
    const { aws, failure } = await setUp();
    aws.secret = 'another';
    expect(explain(await failure())).toMatch(/InvalidSignatureException/);
    aws.server.outage = { body: '<html>' };
    expect(explain(await failure())).toMatch(/the reply is not AWS Private CA's; check that http:\S+ is its endpoint/);
    aws.server.outage = { status: 302, headers: { location: '/elsewhere' } };
    expect(explain(await failure())).toMatch(/failed: status 302$/);
  });
});

describe('settings', () => {
  const settings = { type: 'aws-private-ca', arn: CA_ARN };

  test.each([
    [{ template: 'SubordinateCACertificate_PathLen0/V1' }, /expected one of .*EndEntityCertificate/],
    [{ arn: 'arn:aws:acm-pca:example.test/:111122223333:certificate-authority/1' }, /must be a CA's ARN/],
    [{ arn: `${CA_ARN}/certificate/1` }, /must be a CA's ARN/],
    [{ endpoint: 'http://pca.example.test' }, /must use https/],
    [{ timeout: '5m' }, /must be at most 4m/],
  ])('an RA refuses %j', (fields, message) => {
    expect(leafUpstreamSettings.safeParse({ ...settings, ...fields }).error.issues[0].message).toMatch(message);
  });

  test('an intermediate may not have a longer path', () => {
    const { error } = caUpstreamSettings.safeParse({ ...settings, template: 'SubordinateCACertificate_PathLen1/V1' });
    expect(error.issues).toMatchObject([{ path: ['template'] }]);
  });

  test("the endpoint follows the ARN's partition and region", () => {
    expect(regionalEndpoint('aws-us-gov', 'us-gov-west-1')).toBe('https://acm-pca.us-gov-west-1.amazonaws.com');
    expect(regionalEndpoint('aws-cn', 'cn-north-1')).toBe('https://acm-pca.cn-north-1.amazonaws.com.cn');
  });
});
