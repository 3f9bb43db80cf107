import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import type { CertificateCall, Client } from '../client/client.js';
import { readCertificates, writeCertificates } from '../pki/certificate.js';
import { refusal } from '../protocol/reasons.js';
import { namesRequired, requiredNamesOf } from '../protocol/required-names.js';
import { formatAddress } from '../runtime/address.js';
import { Refusal } from '../runtime/errors.js';
import { outsideCalls } from '../runtime/outside.js';
import { address, duration, path, secret } from '../runtime/settings.js';
import type { LeafRequest, Upstream } from './upstream.js';

export const createCertificateSettings = z.strictObject({
  type: z.literal('create-certificate'),
  server: address,
  serverName: z.string().min(1).optional(),
  proxy: secret.optional(),
  caFile: path.optional(),
  token: secret,
  timeout: duration().prefault('10s'),
});

const CONCURRENCY = 64;

/** Any server of Istio's CreateCertificate that lets us ask for others. Without `caFile`, `rootsFile` authenticates it. */
export async function createCertificateUpstream(
  { serverName, token, timeout, ...settings }: z.output<typeof createCertificateSettings>,
  rootsFile: string,
): Promise<Upstream> {
  const { createClient } = await import('../client/client.js');
  const { caFile = rootsFile } = settings;
  const server = formatAddress(settings.server);
  const transient = (error: unknown): boolean => error instanceof Refusal && error.kind === 'unavailable';
  const call = outsideCalls(server, { timeout, concurrency: CONCURRENCY, transient });
  let open: { roots: string; client: Client } | undefined;
  let closed = false;

  /** One connection, made anew when `caFile` changes. While that file is bad, the last good roots stay. */
  async function connect(): Promise<Client> {
    const roots = await readFile(caFile, 'utf8')
      .then((text) => writeCertificates(readCertificates(text)))
      .catch((cause: unknown) => {
        if (open) return open.roots;
        throw new Error(`${caFile} cannot be used`, { cause });
      });
    if (closed) throw new Error('the CA is stopping');
    if (open?.roots !== roots) {
      open?.client.close();
      open = { roots, client: createClient({ server, serverName, proxy: settings.proxy?.(), roots, timeout }) };
    }
    return open.client;
  }

  return {
    name: server,
    copiesNames: false,
    minTtl: 0,
    async signLeaf(request) {
      const { csr, id, ttl, certSigner } = request;
      const fields: CertificateCall = { csr, ttl, impersonate: id, certSigner, token: token().trim() };
      try {
        const { chain, roots } = await call(async () => (await connect()).createCertificate(fields));
        return [...chain, roots].join('\n');
      } catch (error) {
        throw error instanceof Refusal ? ownOf(error, request) : error;
      }
    },
    async close() {
      closed = true;
      open?.client.close();
    },
  };
}

/** What the upstream's refusal means to our caller, whose own credential is not at fault. */
function ownOf(cause: Refusal, { id, hosts }: LeafRequest): Error {
  if (requiredNamesOf(cause)) return namesRequired({ uris: [id], hosts });
  switch (cause.kind) {
    case 'denied':
      return refusal('upstream_denied', 'the upstream CA refused the request', { cause });
    case 'invalid':
      return refusal('upstream_invalid', 'the upstream CA cannot use the request', { cause });
    case 'overloaded':
      return refusal('upstream_overloaded', 'the upstream CA is overloaded', { cause });
    case 'unauthenticated':
      return new Error('the upstream does not accept upstream.token, or does not let it ask for others', { cause });
    default:
      return new Error(cause.message);
  }
}
