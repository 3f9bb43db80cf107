import { randomUUID } from 'node:crypto';
import { Agent as HttpAgent } from 'node:http';
import { Agent as HttpsAgent } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { awsSigner } from '../client/credentials/aws-signer.js';
import { parseJson, quoted } from '../cloud/reply.js';
import { refusal } from '../protocol/reasons.js';
import { backoff } from '../runtime/backoff.js';
import type { Context } from '../runtime/context.js';
import { MIB, readBody, send } from '../runtime/http.js';
import { CallTimeout, isNetworkError, outsideCalls } from '../runtime/outside.js';
import { DAY, formatDuration, formatTime, HOUR, MINUTE, SECOND } from '../runtime/time.js';
import type { LeafRequest, Upstream } from './upstream.js';

export interface AwsPrivateCaOptions {
  readonly arn: string;
  /** Its name, as in `EndEntityCertificate/V1`. */
  readonly template: string;
  readonly endpoint?: string;
  /** For one certificate. An idempotency token must last as long. */
  readonly timeout: number;
}

/** The family must be that of the CA's key. The hashes are those that every TLS stack pairs with such a key. */
const SIGNING_ALGORITHMS = new Map([
  ['RSA_2048', 'SHA256WITHRSA'],
  ['RSA_3072', 'SHA256WITHRSA'],
  ['RSA_4096', 'SHA256WITHRSA'],
  ['EC_prime256v1', 'SHA256WITHECDSA'],
  ['EC_secp384r1', 'SHA384WITHECDSA'],
  ['EC_secp521r1', 'SHA512WITHECDSA'],
]);

/** Seven days, less room for the hour by which AWS backdates, and for the two clocks to differ. */
const SHORT_LIVED_TTL = 7 * DAY - 2 * HOUR;
/** A CA's certificate can be reissued, so its description is read again. */
const DESCRIPTION_TTL = 5 * MINUTE;
const CONCURRENCY = 32;
const ATTEMPTS = 3;
const [FIRST_PAUSE, LONGEST_PAUSE] = [200, 2 * SECOND];
/** In an hour, or in one lifetime if that is shorter. Renewal takes two. */
const MOST_INTERMEDIATES = 6;

const described = z.object({
  CertificateAuthority: z.object({
    Status: z.string(),
    NotAfter: z.number().optional(),
    UsageMode: z.string().optional(),
    CertificateAuthorityConfiguration: z.object({ KeyAlgorithm: z.string() }),
  }),
});
const issued = z.object({ CertificateArn: z.string() });
const fetched = z.object({ Certificate: z.string(), CertificateChain: z.string().nullish() });
const failed = z.object({ __type: z.string(), message: z.string().optional(), Message: z.string().optional() });

/** What AWS answered with in place of a result. */
class AwsException extends Error {
  constructor(
    readonly status: number,
    readonly type: string,
    words?: string,
  ) {
    super(quoted([type, words].filter(Boolean).join(': ')));
  }
}

/** One certificate's calls. */
interface Attempt {
  readonly signal: AbortSignal;
  /** Why the last call must be made again. */
  waitingOn?: AwsException;
}

/** AWS Private CA, over its JSON API. It bills for each certificate, so no retry issues a second one. */
export async function awsPrivateCaUpstream(options: AwsPrivateCaOptions, { clock }: Context): Promise<Upstream> {
  const { arn, template, timeout } = options;
  const [, partition = '', , region = ''] = arn.split(':');
  const url = new URL(options.endpoint ?? regionalEndpoint(partition, region));
  const templateArn = `arn:${partition}:acm-pca:::template/${template}`;
  const signer = await awsSigner('acm-pca', region);
  const agent = new (url.protocol === 'https:' ? HttpsAgent : HttpAgent)({ keepAlive: true });
  const inTurn = outsideCalls('AWS Private CA', { timeout, attempts: 1, concurrency: CONCURRENCY });
  const retried = outsideCalls(url.host, {
    timeout: timeout / ATTEMPTS,
    attempts: ATTEMPTS,
    concurrency: 2 * CONCURRENCY,
    transient: (error) => isNetworkError(error) || (error instanceof AwsException && error.status >= 500),
  });
  let description: { at: number; terms: ReturnType<typeof termsOf> } | undefined;
  let intermediatesAt: number[] = [];
  let closed = false;

  async function post(action: string, input: object, signal: AbortSignal): Promise<unknown> {
    const body = JSON.stringify({ CertificateAuthorityArn: arn, ...input });
    const target = { 'content-type': 'application/x-amz-json-1.1', 'x-amz-target': `ACMPrivateCA.${action}` };
    const { protocol, hostname, host } = url;
    const request = { method: 'POST', protocol, hostname, path: '/', headers: { host, ...target }, body };
    const { headers } = await signer.sign(request, { signingDate: new Date(clock()) });
    if (closed) throw new Error('the CA is stopping');
    const response = await send(url, { method: 'POST', headers, body, agent, signal });
    const [status, reply] = [response.statusCode ?? 0, parseJson(await readBody(response, MIB))];
    if (status === 200) return reply;
    const { data } = failed.safeParse(reply);
    // The protocol allows a namespace before the name, and a URL after it.
    const type = data?.__type.replace(/:.*/, '').replace(/.*#/, '') ?? `status ${status}`;
    throw new AwsException(status, type, data?.message ?? data?.Message);
  }

  /** Makes the call again for as long as AWS says to wait. */
  async function call<T>(action: string, input: object, output: z.ZodType<T>, attempt: Attempt): Promise<T> {
    for (let made = 1; ; made++) {
      attempt.signal.throwIfAborted();
      try {
        const { data } = output.safeParse(await retried((signal) => post(action, input, signal)));
        if (!data) throw new Error(`the reply is not AWS Private CA's; check that ${url.origin} is its endpoint`);
        attempt.waitingOn = undefined;
        return data;
      } catch (cause) {
        if (!isException(cause, 'ThrottlingException', 'RequestInProgressException'))
          throw failureOf(action, action === 'IssueCertificate' ? `${arn} with ${templateArn}` : arn, cause);
        attempt.waitingOn = cause;
      }
      await sleep(backoff(made, FIRST_PAUSE, LONGEST_PAUSE));
    }
  }

  async function describe(attempt: Attempt): Promise<ReturnType<typeof termsOf>> {
    if (!description || Math.abs(clock() - description.at) >= DESCRIPTION_TTL) {
      const { CertificateAuthority } = await call('DescribeCertificateAuthority', {}, described, attempt);
      description = { at: clock(), terms: termsOf(CertificateAuthority) };
    }
    return description.terms;
  }

  /** Gives the certificate's ARN. */
  async function issue(csr: string, ttl: number, attempt: Attempt, passthrough?: object): Promise<string> {
    const { algorithm, notAfter, longest } = await describe(attempt);
    if (notAfter <= clock()) throw new Error(`the CA expired at ${formatTime(notAfter)}; renew its certificate`);
    const input = {
      Csr: Buffer.from(csr).toString('base64'),
      TemplateArn: templateArn,
      ApiPassthrough: passthrough,
      SigningAlgorithm: algorithm,
      // AWS refuses a longer lifetime than the CA can give, and does not shorten it.
      Validity: { Type: 'ABSOLUTE', Value: Math.floor(Math.min(clock() + Math.min(ttl, longest), notAfter) / SECOND) },
      IdempotencyToken: randomUUID(),
    };
    return (await call('IssueCertificate', input, issued, attempt)).CertificateArn;
  }

  function obtain(order: (attempt: Attempt) => Promise<string>): Promise<string> {
    let attempt: Attempt | undefined;
    return inTurn(async (signal) => {
      attempt = { signal };
      const reply = await call('GetCertificate', { CertificateArn: await order(attempt) }, fetched, attempt);
      return `${reply.Certificate}\n${reply.CertificateChain ?? ''}`;
    }).catch((error: unknown) => {
      throw error instanceof CallTimeout ? lateness(attempt, error) : error;
    });
  }

  return {
    name: `AWS Private CA ${arn}`,
    copiesNames: true,
    minTtl: 0,
    probePause: MINUTE,
    signLeaf: (request) =>
      obtain((attempt) =>
        issue(request.csr, request.ttl, attempt, template.startsWith('Blank') ? leafUsages(request) : undefined),
      ),
    async signCa({ csr, ttl }) {
      // Whoever cannot use an intermediate asks again within seconds, and would run up the bill without end.
      const period = Math.min(ttl, HOUR);
      intermediatesAt = intermediatesAt.filter((at) => Math.abs(clock() - at) < period);
      if (intermediatesAt.length >= MOST_INTERMEDIATES) {
        throw new Error(
          `AWS has billed for ${MOST_INTERMEDIATES} intermediates within ${formatDuration(period)}, so the next must wait; run castellan check to see why they were not used`,
        );
      }
      return obtain(async (attempt) => {
        const certificateArn = await issue(csr, ttl, attempt);
        intermediatesAt.push(clock());
        return certificateArn;
      });
    },
    async close() {
      closed = true;
      agent.destroy();
    },
  };
}

export function regionalEndpoint(partition: string, region: string): string {
  const domain = { 'aws-cn': 'amazonaws.com.cn', 'aws-eusc': 'amazonaws.eu' }[partition] ?? 'amazonaws.com';
  return `https://acm-pca.${region}.${domain}`;
}

function termsOf(authority: z.output<typeof described>['CertificateAuthority']) {
  const { Status, NotAfter = Infinity, UsageMode, CertificateAuthorityConfiguration } = authority;
  const { KeyAlgorithm } = CertificateAuthorityConfiguration;
  const algorithm = SIGNING_ALGORITHMS.get(KeyAlgorithm);
  if (Status !== 'ACTIVE') throw new Error(`the CA is ${Status}; it must be ACTIVE to sign`);
  if (!algorithm) throw new Error(`the CA's key is ${KeyAlgorithm}, which proxies cannot verify; use RSA or ECDSA`);
  const longest = UsageMode === 'SHORT_LIVED_CERTIFICATE' ? SHORT_LIVED_TTL : Infinity;
  return { algorithm, notAfter: NotAfter * SECOND, longest };
}

/** For a blank template. The others give an ECDSA key keyEncipherment too, which RFC 8813 forbids. */
function leafUsages({ keyFamily }: LeafRequest): object {
  return {
    Extensions: {
      KeyUsage: { DigitalSignature: true, KeyEncipherment: keyFamily === 'RSA' },
      ExtendedKeyUsage: [{ ExtendedKeyUsageType: 'SERVER_AUTH' }, { ExtendedKeyUsageType: 'CLIENT_AUTH' }],
    },
  };
}

const isException = (error: unknown, ...types: string[]): error is AwsException =>
  error instanceof AwsException && types.includes(error.type);

function failureOf(action: string, resource: string, cause: unknown): Error {
  if (isException(cause, 'MalformedCSRException'))
    return refusal('upstream_invalid', 'the upstream CA cannot use the request', { cause });
  if (isException(cause, 'AccessDeniedException'))
    return new Error(`AWS denies acm-pca:${action} on ${resource}; allow it in the IAM policy`, { cause });
  if (isException(cause, 'ResourceNotFoundException') && action !== 'GetCertificate')
    return new Error('AWS has no such CA; check upstream.arn', { cause });
  if (cause instanceof Error && cause.name === 'CredentialsProviderError')
    return new Error('there are no AWS credentials; give the pod or machine a role, or set AWS_PROFILE', { cause });
  return new Error(`acm-pca:${action} failed`, { cause });
}

/** Without an attempt, the request never had its turn. */
function lateness(attempt: Attempt | undefined, timeout: CallTimeout): Error {
  const cause = attempt?.waitingOn ?? timeout;
  if (!attempt || isException(cause, 'ThrottlingException'))
    return refusal('upstream_overloaded', 'the upstream CA is overloaded', { cause });
  return new Error('no certificate came within upstream.timeout', { cause });
}
