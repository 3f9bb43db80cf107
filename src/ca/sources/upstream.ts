import { type Certificate, readCertificates } from '../../pki/certificate.js';
import { trustAnchors } from '../../pki/roots.js';
import { UsageError } from '../../runtime/errors.js';
import { formatDuration } from '../../runtime/time.js';
import { watchedFiles } from '../../runtime/watched-files.js';
import type { Upstream } from '../../upstreams/upstream.js';
import { type ForwardingContext, forwardingIssuer, tryForwarding } from '../issuers/forwarding-issuer.js';
import { type UpstreamIssuerContext, upstreamIssuer } from '../issuers/upstream-issuer.js';
import { anchorsOf, newGeneration } from '../record.js';
import { tryAsServer } from '../trial.js';
import type { Source } from './source.js';

export interface UpstreamSourceOptions {
  readonly mode: 'ra' | 'intermediate';
  /** A file. The upstream may sign under any root in it. */
  readonly roots: string;
}

/** An upstream that signs each leaf, or our intermediate. Only its roots are read for a snapshot. */
export function upstreamSource(
  { mode, roots: file }: UpstreamSourceOptions,
  upstream: Upstream,
  context: ForwardingContext & UpstreamIssuerContext & { readonly maxTtl: number },
): Source {
  if (mode === 'ra' && context.maxTtl < upstream.minTtl) {
    throw new UsageError(
      `${upstream.name} grants no less than ${formatDuration(upstream.minTtl)}; raise certificates.maxTtl to that`,
    );
  }
  const newIssuer = mode === 'ra' ? forwardingIssuer : upstreamIssuer;
  const issuer = newIssuer(upstream, context);
  const snapshot = watchedFiles([file], (text) => {
    const roots = readRoots(file, text, context.clock());
    return { generation: newGeneration(mode, roots, roots), issuer };
  });

  return {
    mode,
    origin: `${upstream.name} (${file})`,
    snapshot,
    async check(roots) {
      const anchors = anchorsOf((await snapshot()).generation);
      await upstream.check?.();
      if (mode === 'ra') await tryForwarding(upstream, anchors, context);
      const tried = newIssuer(upstream, context);
      await tryAsServer(tried, roots, anchors, context);
      return tried.warnings;
    },
    close: upstream.close,
  };
}

function readRoots(file: string, text: string, now: number): Certificate[] {
  try {
    const roots = trustAnchors(readCertificates(text));
    if (roots.length === 0) throw new Error('its certificates all certify one another, so none is a root');
    if (roots.every(({ notAfter }) => notAfter <= now)) throw new Error('every root in it has expired');
    return roots;
  } catch (cause) {
    throw new Error(`${file} cannot be used as the upstream's roots`, { cause });
  }
}
