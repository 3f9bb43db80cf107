import { readFileSync } from 'node:fs';
import type { PeerCertificate } from 'node:tls';
import { type Certificate, parseCertificate, readCertificates, writeCertificates } from '../pki/certificate.js';
import { UsageError } from '../runtime/errors.js';
import { fetchText, type TextRequest } from '../runtime/http-text.js';
import { type ForeignBundle, readBundle } from './bundle.js';
import type { PeerSettings } from './settings.js';

/** The roots in a peer's `caFile` or `bundleFile`, which is PEM or a SPIFFE bundle. */
export function rootsInFile(peer: PeerSettings): readonly Certificate[] | undefined {
  const file = peer.profile === 'https_web' ? peer.caFile : peer.bundleFile;
  if (file === undefined) return undefined;
  try {
    const text = readFileSync(file, 'utf8');
    return text.trim().startsWith('{') ? readBundle(text).roots : readCertificates(text);
  } catch (cause) {
    throw new UsageError(`cannot read roots for ${peer.trustDomain} from ${file}`, { cause });
  }
}

/** Fetches a peer's bundle from an endpoint that chains to `roots`. Only `https_web` may go by the Web's instead. */
export async function fetchBundle(
  peer: PeerSettings,
  roots: readonly Certificate[] | undefined,
): Promise<ForeignBundle> {
  const bySpiffeId = peer.profile === 'https_spiffe';
  if (roots ? roots.length === 0 : bySpiffeId)
    throw new Error(`there are no roots to authenticate ${peer.url} by; supply its bundle in a file`);
  const request: TextRequest = {
    ca: roots && writeCertificates(roots),
    // A pooled connection or a resumed session would skip the check of who is at the other end.
    agent: false,
    ...(bySpiffeId && { checkServerIdentity: (_host, certificate) => faultOf(certificate, peer.endpointId) }),
  };
  const text = await fetchText(new URL(peer.url), request);
  try {
    return readBundle(text);
  } catch (cause) {
    throw new Error(`cannot use what ${peer.url} sent`, { cause });
  }
}

function faultOf({ raw }: PeerCertificate, expected: string): Error | undefined {
  try {
    const { uris, isCa } = parseCertificate(raw);
    if (!isCa && uris.length === 1 && uris[0] === expected) return undefined;
    return new Error(`its certificate is for ${JSON.stringify(uris)}, and must be a leaf for ${expected} alone`);
  } catch (cause) {
    return new Error('its certificate cannot be read', { cause });
  }
}
