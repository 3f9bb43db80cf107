import { createHash, createHmac, randomUUID } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { readCertificates } from '../../src/pki/certificate.js';
import { loadX509 } from '../../src/pki/x509-library.js';
import { DAY, HOUR, SECOND } from '../../src/runtime/time.js';
import { makeCa } from './openssl.js';
import { rootsFile, signCsr } from './signer.js';
import { startStandIn } from './stand-in.js';
import { documented } from './upstream-contract.js';

// A stand-in for AWS Private CA, after its API reference and its template definitions. It covers what moto ignores:
// signatures, the IAM policy, templates, validity, the signing algorithm, idempotency and issuance that takes time.

export const CA_ARN =
  'arn:aws:acm-pca:eu-west-1:111122223333:certificate-authority/11111111-2222-3333-4444-555555555555';
const KEY_ALGORITHMS = { 'P-256': 'EC_prime256v1', 'P-384': 'EC_secp384r1', 'RSA-2048': 'RSA_2048' };
const PURPOSES = { SERVER_AUTH: '1.3.6.1.5.5.7.3.1', CLIENT_AUTH: '1.3.6.1.5.5.7.3.2' };
const TEMPLATE = 'arn:aws:acm-pca:::template/';

/** The statements of the guide's IAM policy, with its template for intermediates or with another. */
export function guidePolicy(template?: string) {
  const policy = documented('json', 'acm-pca:IssueCertificate', 'guides/aws-private-ca.md');
  return JSON.parse(template ? policy.replace(/(?<=template\/)[^"]+/, template) : policy).Statement;
}

/** Signature Version 4 of a POST, written from AWS's specification and not with its SDK. */
function isSigned({ headers }: IncomingMessage, body: string, secret: string) {
  const sha256 = (data: string) => createHash('sha256').update(data).digest('hex');
  const hmac = (key: Buffer, data: string) => createHmac('sha256', key).update(data).digest();
  const [, signed = '', signature] = /SignedHeaders=(\S+), Signature=(\w+)$/.exec(headers.authorization ?? '') ?? [];
  const lines = signed.split(';').map((name) => `${name}:${headers[name]}`);
  const request = ['POST', '/', '', ...lines, '', signed, sha256(body)].join('\n');
  const date = String(headers['x-amz-date']);
  const scope = [date.slice(0, 8), 'eu-west-1', 'acm-pca', 'aws4_request'];
  const summary = ['AWS4-HMAC-SHA256', date, scope.join('/'), sha256(request)].join('\n');
  return signature === hmac(scope.reduce(hmac, Buffer.from(`AWS4${secret}`)), summary).toString('hex');
}

function refuse(type: string, message = type): never {
  throw Object.assign(new Error(message), { type });
}

function termsOf({ TemplateArn = `${TEMPLATE}EndEntityCertificate/V1`, ApiPassthrough }) {
  const name = TemplateArn.replace(TEMPLATE, '');
  if (name.startsWith('SubordinateCACertificate_PathLen0')) return { isCa: true };
  if (name === 'EndEntityCertificate/V1') return { enciphers: true };
  if (!name.startsWith('BlankEndEntityCertificate_API')) refuse('InvalidArgsException');
  const { KeyUsage, ExtendedKeyUsage = [] } = ApiPassthrough?.Extensions ?? {};
  const usages = ExtendedKeyUsage.map(({ ExtendedKeyUsageType }) => PURPOSES[ExtendedKeyUsageType]);
  return { enciphers: KeyUsage?.KeyEncipherment, usages };
}

async function checkCsr(pem: string) {
  const csr = new (await loadX509()).Pkcs10CertificateRequest(pem);
  if (csr.subjectName.toJSON().length === 0 && !csr.getExtension('2.5.29.17')?.critical)
    refuse('MalformedCSRException', 'CSR must mark the SAN extension critical when it has an empty subject.');
}

export async function startPrivateCa({ keyType = 'P-256', days = 365, clock = Date.now, root = makeCa() } = {}) {
  const ca = makeCa({ keyType, days }, root);
  const certificates = new Map<string, { pem: string; polls: number }>();
  const tokens = new Map<string, string>();
  const faults: { action: string; type: string; times: number }[] = [];
  const state = {
    description: {
      Status: 'ACTIVE',
      UsageMode: 'GENERAL_PURPOSE',
      NotAfter: readCertificates(ca.cert)[0].notAfter / SECOND,
      CertificateAuthorityConfiguration: { KeyAlgorithm: KEY_ALGORITHMS[keyType] },
    },
    /** IAM statements. Undefined allows everything. */
    policy: undefined,
    secret: 'test',
    /** How many times a certificate is asked for before it is there. */
    polls: 1,
    calls: [],
  };

  const actions = {
    DescribeCertificateAuthority: () => ({ CertificateAuthority: state.description }),
    async IssueCertificate(input) {
      const { Csr, SigningAlgorithm, Validity, IdempotencyToken = randomUUID() } = input;
      const { Status, UsageMode, NotAfter } = state.description;
      if (Status !== 'ACTIVE') refuse('InvalidStateException');
      if (IdempotencyToken.length > 36 || Validity.Type !== 'ABSOLUTE') refuse('ValidationException');
      if (!SigningAlgorithm.endsWith(keyType.startsWith('RSA') ? 'WITHRSA' : 'WITHECDSA'))
        refuse('InvalidArgsException');
      const [notBefore, notAfter] = [clock() - HOUR, Validity.Value * SECOND];
      if (Validity.Value > NotAfter || (UsageMode !== 'GENERAL_PURPOSE' && notAfter - notBefore > 7 * DAY))
        refuse('ValidationException', 'the validity is more than the CA allows');
      const csr = Buffer.from(Csr, 'base64').toString();
      await checkCsr(csr);
      const CertificateArn = tokens.get(IdempotencyToken) ?? `${CA_ARN}/certificate/${randomUUID()}`;
      tokens.set(IdempotencyToken, CertificateArn);
      if (!certificates.has(CertificateArn)) {
        const pem = await signCsr(csr, {
          ca: { ...ca, chain: '' },
          notBefore,
          notAfter,
          copiesSubject: true,
          ...termsOf(input),
        });
        certificates.set(CertificateArn, { pem, polls: 0 });
      }
      return { CertificateArn };
    },
    GetCertificate({ CertificateArn }) {
      const certificate = certificates.get(CertificateArn) ?? refuse('ResourceNotFoundException');
      if (certificate.polls++ < state.polls) refuse('RequestInProgressException');
      return { Certificate: certificate.pem.trim(), CertificateChain: (ca.chain + ca.root).trim() };
    },
  };

  const allows = (action: string, { CertificateAuthorityArn, TemplateArn }) =>
    state.policy?.some(
      ({ Action, Resource, Condition }) =>
        [Action].flat().includes(`acm-pca:${action}`) &&
        Resource === CertificateAuthorityArn &&
        (!Condition || Condition.StringEquals['acm-pca:TemplateArn'] === TemplateArn),
    ) ?? true;

  const server = await startStandIn(async (_, request) => {
    const action = String(request.headers['x-amz-target']).replace('ACMPrivateCA.', '');
    const fault = faults.find((planned) => planned.action === action && planned.times-- > 0)?.type;
    try {
      const body = await text(request);
      const input = JSON.parse(body);
      state.calls.push({ action, input, headers: request.headers });
      if (!isSigned(request, body, state.secret)) refuse('InvalidSignatureException');
      if (!allows(action, input)) refuse('AccessDeniedException');
      if (input.CertificateAuthorityArn !== CA_ARN) refuse('ResourceNotFoundException');
      if (fault === 'silence') await new Promise(() => {});
      if (fault && fault !== 'lost reply') refuse(fault);
      const output = await actions[action](input);
      if (fault) request.socket.destroy();
      return { body: output };
    } catch ({ type = 'InternalFailure', message }) {
      return { status: type === 'InternalFailure' ? 500 : 400, body: { __type: type, message } };
    }
  });

  const roots = rootsFile(ca.root);
  return Object.assign(state, {
    server,
    /** Those that would be billed. */
    certificates,
    inputsOf: (wanted: string) => state.calls.filter(({ action }) => action === wanted).map(({ input }) => input),
    /** Fails the next requests with an exception, with `silence`, or with a `lost reply` after doing what they ask. */
    fail: (action: string, type: string, times = Infinity) => void faults.push({ action, type, times }),
    heal: () => void faults.splice(0),
    settings(mode: string, fields: object = {}) {
      const upstream = { type: 'aws-private-ca', arn: CA_ARN, endpoint: server.origin, timeout: '2m', ...fields };
      return { authority: { mode, roots, upstream } };
    },
  });
}
