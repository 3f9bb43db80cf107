import { setTimeout as sleep } from 'node:timers/promises';
import { auditedCertificate } from '../../audit/certificate.js';
import type { KeyCertBundle } from '../../pki/bundle.js';
import { createCaCsr, intermediateName } from '../../pki/ca-csr.js';
import type { Certificate } from '../../pki/certificate.js';
import type { Signer } from '../../pki/signer.js';
import { refusal } from '../../protocol/reasons.js';
import { singleFlight } from '../../runtime/once.js';
import { SECOND, wholeSeconds } from '../../runtime/time.js';
import type { Upstream } from '../../upstreams/upstream.js';
import { verifyCa } from '../../upstreams/verify-reply.js';
import { type DelegationContext, renewingIssuer } from './delegated-issuer.js';
import type { Issuer } from './issuer.js';

export interface UpstreamIssuerContext extends DelegationContext {
  readonly issuerTtl: number;
}

const RETRY_PAUSE = 5 * SECOND;
/** A timer may fire a little early by the wall clock. */
const TIMER_SLACK = 20;

/** Has the upstream make `signer` a CA that may issue only leaves. */
async function certifyAt(
  upstream: Upstream,
  signer: Signer,
  anchors: readonly Certificate[],
  { trustDomain, clock, audit, issuerTtl }: UpstreamIssuerContext,
): Promise<KeyCertBundle> {
  try {
    if (!upstream.signCa) throw new Error('it signs only leaves');
    const rootLife = Math.max(...anchors.map(({ notAfter }) => notAfter)) - clock();
    const ttl = Math.max(Math.min(issuerTtl, rootLife), upstream.minTtl);
    const csr = await createCaCsr(signer, { trustDomain, maxPathLength: 0 });
    const reply = await upstream.signCa({ csr, commonName: intermediateName(signer), ttl });
    const bundle = verifyCa(reply, signer, trustDomain, { ttl, now: clock(), anchors });
    const certified = { ...auditedCertificate(bundle.certificate), issuer: bundle.path[1]?.name };
    await audit.record({ audit: 'delegated-issuer', ...certified, upstream: upstream.name });
    // The upstream's clock may be up to a minute ahead of ours. Until the certificate is valid, nothing can be signed.
    const early = bundle.certificate.notBefore - clock();
    if (early > 0) await sleep(early + TIMER_SLACK);
    return bundle;
  } catch (cause) {
    throw new Error(`cannot get an intermediate from ${upstream.name}`, { cause });
  }
}

/**
 * Signs leaves with an intermediate that the upstream renews. The first is not asked for until it is needed, so an
 * admin command never has one signed.
 */
export function upstreamIssuer(upstream: Upstream, context: UpstreamIssuerContext): Issuer {
  const { clock } = context;
  let anchors: readonly Certificate[] = [];
  let issuer: Issuer | undefined;
  let failure: { error: unknown; retryAt: number } | undefined;

  const obtain = singleFlight(async (): Promise<Issuer> => {
    if (failure && clock() < failure.retryAt) throw failure.error;
    try {
      const certify = (signer: Signer): Promise<KeyCertBundle> => certifyAt(upstream, signer, anchors, context);
      const shared = context.sharedIssuer?.({ name: upstream.name, anchors: () => anchors, certify });
      issuer = await (shared ?? renewingIssuer(certify, context));
      return issuer;
    } catch (error) {
      failure = { error, retryAt: clock() + RETRY_PAUSE };
      throw error;
    }
  });

  /** The issuer in hand, unless its root is no longer among `trusted`. */
  async function under(trusted: readonly Certificate[]): Promise<Issuer> {
    if (issuer && chainsTo(issuer, trusted)) return issuer;
    anchors = trusted;
    const obtained = await obtain();
    if (chainsTo(obtained, trusted)) return obtained;
    throw refusal('ca_not_ready', 'the roots changed while the intermediate was being signed');
  }

  return {
    get path() {
      return issuer?.path ?? [];
    },
    get signers() {
      return issuer?.signers ?? [];
    },
    get warnings() {
      return issuer?.warnings ?? [];
    },
    get notAfter() {
      return issuer?.notAfter ?? Infinity;
    },
    delegated: true,
    get working() {
      return issuer ? issuer.working : !failure;
    },
    async prepare(trusted) {
      anchors = trusted;
      await under(trusted);
    },
    async issue(order) {
      const current = await under(order.anchors);
      return current.issue({ ...order, notAfter: wholeSeconds(Math.min(order.notAfter, current.notAfter)) });
    },
    refresh: async () => issuer?.refresh(),
  };
}

function chainsTo({ path }: Issuer, anchors: readonly Certificate[]): boolean {
  return anchors.some(({ caId }) => caId === path.at(-1)?.caId);
}
