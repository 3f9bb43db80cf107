import { createPrivateKey, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { localSigner } from '../../src/pki/signer.js';
import { asWebCrypto, loadX509 } from '../../src/pki/x509-library.js';
import { scratch } from './directory.js';
import { makeCa, type TestCa } from './openssl.js';

// An upstream CA that can be told to misbehave, which no real one can.

export interface Terms {
  ca: TestCa;
  notBefore: number;
  notAfter: number;
  isCa?: boolean;
  /** By default the CSR's, as with `spki`. */
  names?: { type: string; value: string }[];
  spki?: Buffer;
  /** OIDs. */
  usages?: string[];
  /** Whether a leaf has keyEncipherment too. */
  enciphers?: boolean;
  /** Whether a leaf has the CSR's subject, as a CA does. */
  copiesSubject?: boolean;
}

export const rootsFile = (...roots: string[]) => join(scratch({ 'roots.pem': roots.join('') }), 'roots.pem');

/** Signs as Kubernetes signers do, copying the CSR's subject and names. Gives the certificate and its intermediates. */
export async function signCsr(pem: string, { ca, isCa = false, ...terms }: Terms) {
  const x509 = await loadX509();
  const csr = new x509.Pkcs10CertificateRequest(pem);
  const issuer = new x509.X509Certificate(ca.cert);
  const requested = csr.getExtension('2.5.29.17');
  const names =
    terms.names ?? (requested ? new x509.SubjectAlternativeNameExtension(requested.rawData).names.toJSON() : []);
  const { keyCertSign, cRLSign, digitalSignature, keyEncipherment } = x509.KeyUsageFlags;
  const leafUsage = digitalSignature | (terms.enciphers ? keyEncipherment : 0);
  const named = (isCa || terms.copiesSubject) && csr.subjectName.toJSON().length > 0;
  const { crypto, ...signing } = asWebCrypto(localSigner(createPrivateKey(ca.key)));
  const certificate = await x509.X509CertificateGenerator.create(
    {
      ...signing,
      serialNumber: `1${randomBytes(16).toString('hex').slice(1)}`,
      subject: named ? csr.subjectName : '',
      issuer: issuer.subjectName,
      publicKey: terms.spki ? new Uint8Array(terms.spki) : csr.publicKey,
      notBefore: new Date(terms.notBefore),
      notAfter: new Date(terms.notAfter),
      extensions: [
        new x509.BasicConstraintsExtension(isCa, isCa ? 0 : undefined, true),
        new x509.KeyUsagesExtension(isCa ? keyCertSign | cRLSign : leafUsage, true),
        ...(isCa
          ? []
          : [new x509.ExtendedKeyUsageExtension(terms.usages ?? ['1.3.6.1.5.5.7.3.1', '1.3.6.1.5.5.7.3.2'])]),
        await x509.SubjectKeyIdentifierExtension.create(csr.publicKey, false, globalThis.crypto),
        new x509.AuthorityKeyIdentifierExtension(issuer.getExtension('2.5.29.14').keyId),
        ...(names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names, !named)] : []),
      ],
    },
    crypto,
  );
  return `${certificate.toString('pem')}\n${ca.chain}`;
}

/** {@link signCsr} behind Vault's two signing endpoints, until the test ends. Change its fields to change its ways. */
export async function startSigner(clock: () => number = Date.now, ca = makeCa({}, makeCa())) {
  const server = createServer(async (request, response) => {
    const body = await json(request).catch(() => undefined);
    if (!body) return response.end(JSON.stringify({ data: { ttl: 0 } }));
    signer.requests.push(body);
    if (signer.status === 'hang') return;
    if (signer.status !== 200) return response.writeHead(signer.status).end('{"errors":["no, in its own words"]}');
    const hosts = `${body.alt_names ?? ''},${body.ip_sans ?? ''}`.split(',').filter(Boolean);
    const certificate = await signCsr(body.csr, {
      ca: signer.ca,
      notBefore: clock() - 30_000,
      notAfter: clock() + 1000 * Number.parseInt(body.ttl, 10),
      isCa: request.url.endsWith('sign-intermediate'),
      names: [
        { type: 'url', value: body.uri_sans },
        ...hosts.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value })),
      ],
      ...signer.terms,
    });
    response.end(JSON.stringify({ data: { certificate: signer.mangle(certificate) } }));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => {
    server.close().closeAllConnections();
  });

  const upstream = {
    type: 'vault',
    address: `http://127.0.0.1:${server.address().port}`,
    auth: { type: 'token', token: 't' },
  };
  const roots = rootsFile(ca.root);
  const signer = {
    ca,
    terms: {} as Partial<Terms>,
    status: 200 as number | 'hang',
    mangle: (pem: string) => pem,
    requests: [],
    roots,
    /** `authority` blocks. */
    ra: { mode: 'ra', roots, upstream: { ...upstream, role: 'mesh', timeout: '60s' } },
    intermediate: { mode: 'intermediate', roots, upstream: { ...upstream, timeout: '60s' } },
  };
  return signer;
}
