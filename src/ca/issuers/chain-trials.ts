import { type Certificate, readCertificates } from '../../pki/certificate.js';
import { droppedCrossCertificates } from '../../pki/cross-certificates.js';
import type { Path } from '../../pki/path.js';
import { peerWarnings } from '../../pki/peer-warnings.js';
import { servedRoots } from '../../pki/roots.js';
import type { Clock } from '../../runtime/time.js';
import { tryChain } from '../trial.js';

/** An RA's upstream may change its issuing CA between any two replies, so each chain is tried when it is first seen. */
export interface ChainTrials {
  /** Throws a `PkiError` if peers would refuse the leaf of `path`, which came in `reply`. */
  admit(path: Path, reply: string, anchors: readonly Certificate[]): Promise<void>;
  /** Those of the latest chain. */
  warnings(): readonly string[];
  /** The issuing CAs of the chains that have passed. */
  signers(): Certificate[];
}

/** An upstream's replicas may each have a CA of their own. */
const MAX_REMEMBERED = 64;

export function chainTrials(clock: Clock): ChainTrials {
  const passed = new Map<string, { readonly signer?: Certificate; readonly warnings: readonly string[] }>();
  let latest: readonly string[] = [];

  async function trial(path: Path, reply: string, anchors: readonly Certificate[]): Promise<string[]> {
    const at = Math.max(clock(), path[0].notBefore);
    const roots = servedRoots(anchors, at);
    await tryChain(path.slice(0, -1), roots, at);
    return [...peerWarnings(path, roots), ...droppedCrossCertificates(path, readCertificates(reply), at)];
  }

  return {
    async admit(path, reply, anchors) {
      const key = [...path.slice(1), ...anchors].map(({ fingerprint }) => fingerprint).join();
      const warnings = passed.get(key)?.warnings ?? (await trial(path, reply, anchors));
      if (passed.size >= MAX_REMEMBERED) passed.clear();
      passed.set(key, { signer: path[1], warnings });
      latest = warnings;
    },
    warnings: () => latest,
    signers: () => [...passed.values()].flatMap(({ signer }) => signer ?? []),
  };
}
