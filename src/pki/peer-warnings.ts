import { type Certificate, isSelfSigned } from './certificate.js';
import { URI } from './names.js';
import { type Path, rootOf } from './path.js';

/** What some peers refuse in `path`, though others accept it. */
export function peerWarnings(path: Path, _roots: readonly Certificate[]): string[] {
  return path.filter(({ isCa }) => isCa).flatMap((ca) => flaws(ca, ca === rootOf(path)));
}

function flaws(ca: Certificate, isRoot: boolean): string[] {
  const strict = 'strict verifiers, such as Python 3.13, refuse the chain';
  const found = [
    ca.keyUsage === undefined && `has no key usage; ${strict}`,
    !ca.keyId && `has no subject key identifier; ${strict}`,
    !isRoot && !ca.authorityKeyId && `has no authority key identifier; ${strict}`,
    isRoot && !isSelfSigned(ca) && 'is used as a root but is not self-signed; OpenSSL refuses such a partial chain',
    [...ca.permitted, ...ca.excluded].some(({ tag }) => tag === URI) &&
      'has a URI name constraint; rustls-webpki refuses those, so ztunnel is likely to refuse the chain',
  ];
  return found.flatMap((flaw) => (flaw ? [`"${ca.name}" ${flaw}`] : []));
}
