import { createHash, createHmac, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import type { IncomingHttpHeaders } from 'node:http';
import { join } from 'node:path';
import { scratch } from './directory.js';
import { makeCa, openssl, type TestCa } from './openssl.js';
import { startStandIn } from './stand-in.js';

export const ACCOUNT = '123456789012';
export const INSTANCE = 'i-0123456789abcdef0';
export const AWS_INSTANCE_ID = `spiffe://cluster.local/aws/${ACCOUNT}/us-west-2/${INSTANCE}`;
export const AWS_ROLE_ID = `spiffe://cluster.local/aws/${ACCOUNT}/role/web`;

/** An identity document as CMS. By default it has EC2's shape: indefinite lengths, and no certificate. */
export function signDocument({ key, cert }: TestCa, fields: object = {}, args = ['-stream', '-nocerts']) {
  const document = {
    accountId: ACCOUNT,
    architecture: 'x86_64',
    availabilityZone: 'us-west-2a',
    billingProducts: null,
    imageId: 'ami-0fa9e1f64142cde17',
    instanceId: INSTANCE,
    pendingTime: new Date().toISOString().replace(/\.\d+/, ''),
    privateIp: '10.0.0.209',
    region: 'us-west-2',
    version: '2017-09-30',
    ...fields,
  };
  const cwd = scratch({ key, cert, document: JSON.stringify(document, null, 2) });
  const files = ['-in', 'document', '-signer', 'cert', '-inkey', 'key', '-outform', 'DER', '-out', 'signed'];
  openssl(['cms', '-sign', '-binary', '-nodetach', '-md', 'sha256', ...files, ...args], { cwd });
  return readFileSync(join(cwd, 'signed'));
}

/** One instance's metadata service, which insists on IMDSv2. The instance gets {@link AWS_INSTANCE_ID}. */
export async function startImds() {
  const signer = makeCa({ keyType: 'RSA-2048' });
  const body = signDocument(signer).toString('base64').replace(/.{76}/g, '$&\n');
  const sessions = new Set<unknown>();
  const server = await startStandIn(({ pathname }, { method, headers }) => {
    if (pathname === '/latest/api/token') {
      if (method !== 'PUT' || !(Number(headers['x-aws-ec2-metadata-token-ttl-seconds']) >= 1)) return { status: 400 };
      const session = randomUUID();
      sessions.add(session);
      return { body: session };
    }
    if (!sessions.has(headers['x-aws-ec2-metadata-token'])) return { status: 401 };
    return pathname === '/latest/dynamic/instance-identity/rsa2048' ? { body } : { status: 404 };
  });
  const certificates = { 'us-west-2': join(scratch({ 'us-west-2.pem': signer.cert }), 'us-west-2.pem') };
  return Object.assign(server, {
    signer,
    /** Settings for the machine, and for the CA. */
    credential: { type: 'aws-instance' as const, endpoint: server.origin },
    verifier: { type: 'aws-instance' as const, accounts: [ACCOUNT], certificates },
  });
}

/** Signature Version 4 of a presigned GET, written from AWS's specification and not with its SDK. */
function signatureOf({ searchParams: query, pathname }: URL, headers: IncomingHttpHeaders, secret: string) {
  const sha256 = (text: string) => createHash('sha256').update(text).digest('hex');
  const hmac = (key: Buffer, text: string) => createHmac('sha256', key).update(text).digest();
  const encode = (text: string) =>
    encodeURIComponent(text).replace(/[!'()*]/g, (c) => `%${c.charCodeAt(0).toString(16).toUpperCase()}`);
  const signed = query.get('X-Amz-SignedHeaders') ?? '';
  const request = [
    'GET',
    pathname,
    [...query]
      .filter(([name]) => name !== 'X-Amz-Signature')
      .map(([name, value]) => `${encode(name)}=${encode(value)}`)
      .sort()
      .join('&'),
    ...signed.split(';').map((name) => `${name}:${headers[name]}`),
    '',
    signed,
    sha256(''),
  ].join('\n');
  const [, date = '', region = ''] = query.get('X-Amz-Credential')?.split('/') ?? [];
  const scope = [date, region, 'sts', 'aws4_request'];
  const text = ['AWS4-HMAC-SHA256', query.get('X-Amz-Date'), scope.join('/'), sha256(request)].join('\n');
  return hmac(scope.reduce(hmac, Buffer.from(`AWS4${secret}`)), text).toString('hex');
}

/** STS, for GetCallerIdentity. The tests' dummy access key is a session of the role that gets {@link AWS_ROLE_ID}. */
export async function startSts() {
  const keys: Record<string, { secret: string; arn: string; sessionToken?: string }> = {
    test: { secret: 'test', arn: `arn:aws:sts::${ACCOUNT}:assumed-role/web/${INSTANCE}` },
  };
  const server = await startStandIn((url, { headers }) => {
    const refuse = (Code: string) => ({ status: 403, body: { Error: { Code, Message: url.search, Type: 'Sender' } } });
    const query = url.searchParams;
    const key = keys[query.get('X-Amz-Credential')?.split('/')[0] ?? ''];
    if (!key || (key.sessionToken ?? null) !== query.get('X-Amz-Security-Token')) return refuse('InvalidClientTokenId');
    if (query.get('X-Amz-Signature') !== signatureOf(url, headers, key.secret)) return refuse('SignatureDoesNotMatch');
    if (query.get('Action') !== 'GetCallerIdentity') return refuse('InvalidAction');
    if (headers.accept !== 'application/json') return { body: '<GetCallerIdentityResponse/>' };
    const result = { Account: key.arn.split(':')[4], Arn: key.arn, UserId: `AROAEXAMPLE:${key.arn.split('/').at(-1)}` };
    return { body: { GetCallerIdentityResponse: { GetCallerIdentityResult: result } } };
  });
  const { origin } = server;
  return Object.assign(server, {
    keys,
    /** Settings for the machine, and for the CA. */
    credential: { type: 'aws-iam' as const, audience: 'cluster.local', region: 'us-west-2', endpoint: origin },
    verifier: { type: 'aws-iam' as const, principals: [`arn:aws:iam::${ACCOUNT}:role/web`], endpoints: [origin] },
  });
}
