import { type Certificate, readCertificates } from '../pki/certificate.js';
import { createCsr } from '../pki/create-csr.js';
import { readCsr } from '../pki/csr.js';
import { PkiError } from '../pki/error.js';
import { buildPath } from '../pki/path.js';
import { servedRoots } from '../pki/roots.js';
import { newLineage } from '../pki/serial.js';
import { generateKey, localSigner } from '../pki/signer.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { Refusal } from '../runtime/errors.js';
import { type Clock, formatTime, MINUTE, wholeSeconds } from '../runtime/time.js';
import type { Issuer } from './issuers/issuer.js';
import { redate } from './trial-dates.js';
import { type Credentials, handshakeFault } from './trial-handshake.js';

export interface Trial {
  /** Exactly the trust bundle that would be served. */
  readonly roots: readonly Certificate[];
  /** Those of `roots` that leaves may chain to. */
  readonly anchors: readonly Certificate[];
  /** The names of the trial leaf. */
  readonly id: SpiffeId;
  readonly hosts: readonly string[];
  readonly clock: Clock;
}

/** Our own trial leaves carry the server's names, which shows that its certificate can be issued too. */
export interface TrialContext {
  readonly clock: Clock;
  readonly serverId: SpiffeId;
  /** The names that go with it: none where the serving certificate comes from files. */
  readonly serverHosts: readonly string[];
}

const DATE_FAULTS = ['CERT_HAS_EXPIRED', 'CERT_NOT_YET_VALID'];

const NO_ISSUER =
  'no issuer is found in the trust bundle; if an authority key identifier names the serial number of a CA certificate that has since been renewed, have it issued again with the key identifier alone';

/** What lies behind OpenSSL's codes, for the faults that path building does not find first. */
const CAUSES: Record<string, string> = {
  UNABLE_TO_VERIFY_LEAF_SIGNATURE: NO_ISSUER,
  UNABLE_TO_GET_ISSUER_CERT_LOCALLY: NO_ISSUER,
  CERT_SIGNATURE_FAILURE:
    'two CAs have one name and cannot be told apart; give each its own name, or a subject key identifier',
};
const ANY_CAUSE =
  '`openssl verify -purpose sslclient -CAfile ROOTS -untrusted CHAIN CERTIFICATE` names the CA at fault; have that one issued again';

/**
 * Has `issuer` sign a short leaf for a throwaway key, and completes a mutual TLS handshake with it in memory. Throws a
 * `PkiError` if peers would refuse the leaf. If `issuer` does not sign, its own error is passed on.
 */
export async function tryIssuer(issuer: Issuer, { roots, anchors, id, hosts, clock }: Trial): Promise<void> {
  const key = await generateKey('P-256');
  const csr = readCsr(await createCsr(localSigner(key), { uris: [id], hosts }));
  // Before the time is read: an upstream may take long over a first intermediate, and need not backdate it.
  if (issuer.delegated && issuer.path.length === 0) await issuer.prepare?.(anchors);
  const now = clock();
  const notAfter = wholeSeconds(Math.min(now + MINUTE, issuer.notAfter));
  if (notAfter <= now) throw new PkiError(`the CA's chain expired at ${formatTime(notAfter)}; renew or replace it`);
  const issued = await issuer.issue({ id, hosts, csr, lineage: newLineage(), now, notAfter, anchors });

  const chain = readCertificates(issued.chain.join(''));
  const [leaf, ...intermediates] = chain;
  // An upstream's clock may be a little ahead of ours.
  const at = Math.max(now, leaf.notBefore);
  try {
    buildPath(leaf, { intermediates, roots: anchors, at });
  } catch (error) {
    if (!(error instanceof PkiError)) throw error;
    throw new PkiError(`peers would refuse a trial leaf: ${error.message}; correct or replace that CA certificate`);
  }
  await requireHandshake({ key, chain, roots }, at);
}

/** {@link tryIssuer} with the server's names, against the trust bundle that `roots` make now. */
export async function tryAsServer(
  issuer: Issuer,
  roots: readonly Certificate[],
  anchors: readonly Certificate[],
  { clock, serverId: id, serverHosts: hosts }: TrialContext,
): Promise<void> {
  await tryIssuer(issuer, { roots: servedRoots(roots, clock()), anchors, id, hosts, clock }).catch((error: unknown) => {
    if (!(error instanceof Refusal && error.reason === 'name_constrained')) throw error;
    throw new PkiError(`${error.message}; set server.names to names that they allow, or set server.certificate`);
  });
}

/** The handshake for a leaf whose key we do not have. It is made with a copy of the chain, under throwaway keys. */
export async function tryChain(
  chain: readonly Certificate[],
  roots: readonly Certificate[],
  at: number,
): Promise<void> {
  await requireHandshake(await redate({ key: await generateKey('P-256'), chain, roots }, at), at);
}

async function requireHandshake(credentials: Credentials, at: number): Promise<void> {
  let fault = await handshakeFault(credentials);
  // OpenSSL cannot be given our clock, and reports only its last objection, so one about dates may hide another.
  if (fault && DATE_FAULTS.includes(fault.code)) fault = await handshakeFault(await redate(credentials, at));
  if (!fault) return;
  const failure = `a trial leaf from "${credentials.chain[0]?.issuerName}" fails a mutual TLS handshake`;
  throw new PkiError(`${failure} (OpenSSL: ${fault.reason}): ${CAUSES[fault.code] ?? ANY_CAUSE}`);
}
