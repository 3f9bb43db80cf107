import { z } from 'zod';
import { parsed, path, secret } from '../../runtime/settings.js';

/** Fetching a CRL over HTTPS would need a CRL itself, so Windows and most others take only plain HTTP. */
function parseDistributionPoint(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol === 'http:' && url.href === url.origin + url.pathname) return url.href.replace(/\/+$/, '');
  throw new Error('must be a plain http:// URL that leads to /crl on http.listen, as in http://ca.example:15014/crl');
}

export const crlSettings = z.strictObject({
  /** The operator's CRLs. A `ca-crl.pem` in an authority's directory is read without being named here. */
  file: path.optional(),
  sign: z.boolean().default(false),
  /** Leaves name their issuer's CRL beneath this URL. */
  distributionPoint: parsed(parseDistributionPoint).optional(),
  /** Seals the keys of delegated issuers in the store. By default it is made in `dataDir`. */
  issuerSecret: secret.optional(),
});
