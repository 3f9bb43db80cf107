import type { Certificate } from '../../pki/certificate.js';
import { createCsr } from '../../pki/create-csr.js';
import { readCsr } from '../../pki/csr.js';
import { PkiError } from '../../pki/error.js';
import { keyIdOf } from '../../pki/leaf.js';
import type { Names } from '../../pki/name-constraints.js';
import type { Path } from '../../pki/path.js';
import { writePem } from '../../pki/pem.js';
import { generateKey, localSigner } from '../../pki/signer.js';
import { refusal } from '../../protocol/reasons.js';
import { requiredNamesOf } from '../../protocol/required-names.js';
import type { Context } from '../../runtime/context.js';
import { Refusal } from '../../runtime/errors.js';
import { MINUTE, SECOND } from '../../runtime/time.js';
import type { Upstream } from '../../upstreams/upstream.js';
import { verifyLeaf } from '../../upstreams/verify-reply.js';
import { vetCsr } from '../../upstreams/vet-csr.js';
import type { TrialContext } from '../trial.js';
import { type ChainTrials, chainTrials } from './chain-trials.js';
import type { Issued, Issuer, Order } from './issuer.js';

export interface ForwardingContext extends Context, TrialContext {}

const PROBE_PAUSE = 5 * SECOND;
const OWN_NAMES = ' (it must certify server.id with server.names, unless you set server.certificate)';

/** Has the upstream sign one order: vet, forward, verify. */
async function forward(
  upstream: Upstream,
  order: Omit<Order, 'lineage'>,
  chains: ChainTrials,
  context: ForwardingContext,
): Promise<Issued> {
  const { id, hosts, csr, certSigner, anchors } = order;
  if (order.commonName !== undefined) throw refusal('common_name_invalid', 'an RA cannot set a common name');
  const names = { uris: [id], hosts };
  const { flaw } = vetCsr(csr, names, upstream);
  const ttl = Math.max(order.notAfter - order.now, upstream.minTtl);
  const hint = flaw ? `; it may object to the CSR, in that ${flaw}` : '';
  const whose = id === context.serverId && hosts.length > 0 ? OWN_NAMES : '';

  // Encoded afresh, so that nothing around the vetted block goes with it.
  const pem = writePem('CERTIFICATE REQUEST', csr.der);
  const request = { csr: pem, keyFamily: csr.keyFamily, id, hosts, ttl, certSigner };
  const reply = await upstream.signLeaf(request).catch((error: unknown) => {
    throw error instanceof Refusal
      ? new Refusal(error.kind, error.reason, error.message + whose + hint, { cause: error.cause })
      : refusal('upstream_unavailable', `the upstream CA did not sign${hint}`, { cause: error });
  });

  let path: Path;
  try {
    path = verifyLeaf(reply, csr.spki, names, { ttl, now: context.clock(), anchors });
    await chains.admit(path, reply, anchors);
  } catch (cause) {
    if (!(cause instanceof PkiError)) throw cause;
    const message = `the upstream CA's certificate is refused${whose}`;
    throw refusal('upstream_reply_invalid', message, { cause });
  }
  const [leaf, issuer = leaf] = path;
  return {
    chain: path.slice(0, -1).map(({ pem }) => pem),
    serial: leaf.serial,
    notAfter: leaf.notAfter,
    issuerKeyId: keyIdOf(issuer).toString('hex'),
  };
}

/** Has the upstream sign a leaf for the server's own ID. Its key is thrown away. */
export async function tryForwarding(
  upstream: Upstream,
  anchors: readonly Certificate[],
  context: ForwardingContext,
  chains: ChainTrials = chainTrials(context.clock),
): Promise<void> {
  const { serverId: id, serverHosts: hosts, clock } = context;
  const signer = localSigner(await generateKey('P-256'));
  async function ask(names?: Names): Promise<void> {
    const csr = readCsr(await createCsr(signer, names));
    const now = clock();
    await forward(upstream, { id, hosts, csr, now, notAfter: now + MINUTE, anchors }, chains, context);
  }
  // First without names, as our own client asks. That finds an upstream that should take them from us and does not.
  await ask().catch((error: unknown) => {
    const names = requiredNamesOf(error);
    if (!names) throw error;
    return ask(names);
  });
}

/**
 * An RA's issuer. A request that fails only raises a doubt, since its caller may have brought the failure about.
 * Whether the upstream works is settled by a request of our own.
 */
export function forwardingIssuer(upstream: Upstream, context: ForwardingContext): Issuer {
  const { clock } = context;
  const chains = chainTrials(clock);
  let anchors: readonly Certificate[] = [];
  let inDoubt = true;
  let failure: Error | undefined;
  let probeAt = 0;

  async function probe(): Promise<void> {
    [inDoubt, probeAt] = [false, Infinity];
    failure = await tryForwarding(upstream, anchors, context, chains).then(
      () => undefined,
      // An upstream that refuses our own ID is there, and may well sign for others.
      (cause: unknown) => (isOutage(cause) ? new Error(`${upstream.name} is failing`, { cause }) : undefined),
    );
    probeAt = clock() + (upstream.probePause ?? PROBE_PAUSE);
  }

  return {
    path: [],
    signers: [],
    get upstreamSigners() {
      return chains.signers();
    },
    get warnings() {
      return chains.warnings();
    },
    get notAfter() {
      return anchors.length > 0 ? Math.max(...anchors.map(({ notAfter }) => notAfter)) : Infinity;
    },
    get working() {
      return !failure;
    },
    async prepare(trusted) {
      anchors = trusted;
    },
    async issue(order) {
      try {
        const issued = await forward(upstream, order, chains, context);
        [inDoubt, failure] = [false, undefined];
        return issued;
      } catch (error) {
        inDoubt ||= isOutage(error);
        throw error;
      }
    },
    async refresh() {
      // Not waited for: an upstream that hangs must not hold up the reading of roots, or a shutdown.
      if ((inDoubt || failure) && clock() >= probeAt) void probe();
      if (failure) throw failure;
    },
  };
}

const isOutage = (error: unknown): boolean => !(error instanceof Refusal) || error.kind === 'unavailable';
