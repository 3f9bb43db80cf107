import type { KeyObject } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { openPipeline } from '../../src/app/issuance.js';
import { openAuthority } from '../../src/ca/authority.js';
import { type Svid, svidOf } from '../../src/client/svid.js';
import { createJoinToken } from '../../src/enrolment/join-tokens.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { createCsr } from '../../src/pki/create-csr.js';
import { generateKey, localSigner, writePrivateKey } from '../../src/pki/signer.js';
import { createMetrics } from '../../src/server/metrics.js';
import { jsonLines } from './castellan.js';
import { closeAfterFile, movableClock, openTestCore } from './embedded.js';

// The issuance pipeline without TLS, whose peers would not follow a moved clock.

export interface Ask {
  token?: string;
  /** What the caller presents as its client certificate. */
  holding?: Pick<Svid, 'chain'>;
  key?: KeyObject;
  ttl?: number;
  impersonate?: string;
  cancelled?(): boolean;
}

export const credentialsOf = ({ token, holding }: Ask) => ({
  token,
  address: '127.0.0.1',
  header: () => undefined,
  certificates: () => holding?.chain.map(({ der }) => der) ?? [],
});

export async function openTestCa(
  settings: Record<string, unknown> = {},
  clock = movableClock(),
  { ledger = true, ownVerifiers = [] } = {},
) {
  const tasks = new Set<() => Promise<unknown>>();
  const repeat = (_interval, task) => {
    tasks.add(task);
    return async () => void tasks.delete(task);
  };
  const opened = await openTestCore(settings, { clock });
  // There is no cluster here to look for a mesh in.
  const core = { ...opened, meshWitness: undefined, ...(!ledger && { ledger: undefined }) };
  const authority = await openAuthority(core);
  const cleanup = { add: closeAfterFile, run: async () => {} };
  const metrics = createMetrics();
  const pipeline = await openPipeline({ ...core, repeat }, { authority, metrics, ownVerifiers }, cleanup);

  /** Runs the pipeline's background work once. Each request begins with it. */
  const tick = () => Promise.all([...tasks].map((task) => task()));

  async function ask({ key, ttl = 0, impersonate, cancelled = () => false, ...presented }: Ask) {
    key ??= await generateKey('P-256');
    await Promise.all([authority.followSources(), tick()]);
    const { chain, trust } = await pipeline.request('test', {
      credentials: credentialsOf(presented),
      csr: await createCsr(localSigner(key)),
      ttl,
      impersonate,
      cancelled,
    });
    return svidOf(key, { chain, roots: trust.rootsPem });
  }

  const joinToken = (id, uses = 1, attributes = {}) =>
    createJoinToken(
      core.store,
      {
        id,
        uses,
        pins: ['00'.repeat(32)],
        createdAt: clock(),
        expiresAt: clock() + 3_600_000,
      },
      attributes,
    );

  return {
    core,
    clock,
    authority,
    metrics,
    pipeline,
    ask,
    tick,
    joinToken,
    enrol: async (id, more: Ask = {}) => ask({ token: await joinToken(id), ...more }),
    /** `issued`, or the kind and reason of the refusal. */
    outcome: (request: Ask) =>
      ask(request).then(
        () => 'issued',
        ({ kind, reason }) => `${kind} ${reason}`,
      ),
    async audit() {
      await new Promise(setImmediate);
      return jsonLines(readFileSync(core.config.audit.file ?? '', 'utf8'));
    },
  };
}

/** An SVID as a TLS client takes it. */
export const identityOf = ({ key, chain }: Svid) => ({ key: writePrivateKey(key), chain: writeCertificates(chain) });
