import type { KeyCertBundle } from '../../pki/bundle.js';
import { PkiError } from '../../pki/error.js';
import { keyIdOf, leafSigner } from '../../pki/leaf.js';
import { checkCommonName, checkNameConstraints } from '../../pki/name-constraints.js';
import { writePem } from '../../pki/pem.js';
import { newSerial } from '../../pki/serial.js';
import { hasCommonName } from '../../pki/subject.js';
import { refusal } from '../../protocol/reasons.js';
import { MINUTE } from '../../runtime/time.js';
import type { Issuer, Order } from './issuer.js';

const MAX_BACKDATE = 2 * MINUTE;

/** Signs each leaf with the bundle's own key. */
export function localIssuer(bundle: KeyCertBundle, distributionPoint?: string): Issuer {
  const signLeaf = leafSigner(bundle, distributionPoint);
  const intermediates = bundle.intermediates.map(({ pem }) => pem);
  const issuerKeyId = keyIdOf(bundle.certificate).toString('hex');
  let working = true;

  return {
    path: bundle.path,
    signers: [bundle],
    warnings: bundle.warnings,
    notAfter: bundle.notAfter,
    get working() {
      return working;
    },
    async issue(order) {
      const { id, hosts, commonName, csr, lineage, now, notAfter } = order;
      checkNames(bundle, order);
      const serial = newSerial(now, lineage);
      // For peers whose clocks are behind. ztunnel renews at the midpoint, so a short leaf is backdated less.
      const notBefore = now - Math.min(MAX_BACKDATE, (notAfter - now) / 10);
      try {
        const leaf = await signLeaf({ serial, id, hosts, commonName, csr, notBefore, notAfter });
        return { chain: [writePem('CERTIFICATE', leaf), ...intermediates], serial, notAfter, issuerKeyId };
      } catch (cause) {
        working = false;
        throw refusal('signer_unavailable', 'the CA key cannot be used just now', { cause });
      }
    },
    async refresh() {
      if (working) return;
      await bundle.signer.sign(Buffer.from('Castellan checks that this key signs'));
      working = true;
    },
  };
}

function checkNames({ path }: KeyCertBundle, { id, hosts, commonName }: Order): void {
  if (commonName !== undefined && path.some(({ subject }) => hasCommonName(subject, commonName)))
    throw refusal('common_name_reserved', `${commonName} is the name of a CA in the chain`);
  try {
    checkNameConstraints(path, { uris: [id], hosts });
    if (commonName !== undefined) checkCommonName(path, commonName, hosts);
  } catch (error) {
    throw error instanceof PkiError ? refusal('name_constrained', error.message) : error;
  }
}
