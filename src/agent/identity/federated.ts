import { join } from 'node:path';
import { z } from 'zod';
import { fetchFederatedBundles } from '../../client/federated-bundles.js';
import type { Svid } from '../../client/svid.js';
import { type Certificate, readCertificates } from '../../pki/certificate.js';
import { parseTrustDomain } from '../../pki/spiffe-id.js';
import type { Stop } from '../../runtime/repeat.js';
import { schedule } from '../../runtime/schedule.js';
import { MINUTE, SECOND } from '../../runtime/time.js';
import type { AgentContext } from '../context.js';
import { PRIVATE } from '../permissions.js';
import type { Enrolment } from './enrolment.js';
import type { Feed } from './feed.js';
import { readIfThere, replaceFile } from './files.js';
import { retryDelay } from './timing.js';

/** Other trust domains' roots, by the domain's name. They are never mixed with ours, or with each other. */
export type FederatedRoots = ReadonlyMap<string, readonly Certificate[]>;

const SAVED = '.federated-roots.json';
const LONGEST_INTERVAL = 5 * MINUTE;
const savedShape = z.object({ bundles: z.record(z.string(), z.string()) });

export interface Federated {
  readonly enrolment: Enrolment;
  readonly directory: string;
  readonly identity: Feed<Svid>;
  readonly federated: Feed<FederatedRoots>;
}

/** Asks the CA for them as often as it says. The last answer is kept on disk, for a start while the CA is down. */
export async function followFederation(
  parts: Federated,
  { clock, repeat, problems, signal }: AgentContext,
): Promise<Stop> {
  const { enrolment, directory, identity, federated } = parts;
  let published = JSON.stringify({ bundles: {} });
  let saved = published;
  let failures = 0;

  function publish(text: string): void {
    if (text === published) return;
    const bundles = Object.entries(savedShape.parse(JSON.parse(text)).bundles);
    federated.set(new Map(bundles.map(([name, pem]) => [parseTrustDomain(name), readCertificates(pem)])));
    published = text;
  }

  await problems.watch('federation', async () => {
    saved = (await readIfThere(join(directory, SAVED)))?.toString() ?? saved;
    publish(saved);
  });

  return schedule({ clock, repeat }, 0, async () => {
    const held = identity.get();
    if (!held) return 0;
    try {
      const { bundles, refreshSeconds } = await enrolment.call(held, fetchFederatedBundles);
      publish(JSON.stringify({ bundles }));
      if (saved !== published) await replaceFile(directory, { name: SAVED, content: published, permissions: PRIVATE });
      saved = published;
      failures = 0;
      problems.clear('federation');
      return Math.min(refreshSeconds * SECOND || Infinity, LONGEST_INTERVAL) * (1 - Math.random() / 5);
    } catch (error) {
      if (!signal.aborted) problems.report('federation', error);
      return retryDelay(++failures, held.chain[0]);
    }
  });
}
