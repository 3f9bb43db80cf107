import { z } from 'zod';
import { orUnavailable, Refusal } from '../common/errors.js';
import { type Certificate, parseCertificate } from '../pki/certificate.js';
import { buildPath } from '../pki/path.js';
import { parseSpiffeId, type SpiffeId } from '../pki/spiffe-id.js';
import { findLineage } from '../store/ledger.js';
import { enrolments } from './enrolments.js';
import type { Verifier, VerifierContext } from './verifier.js';

export const clientCertificateSettings = z.strictObject({ type: z.literal('client-certificate') });

/** Lets an enrolled machine renew with the certificate that it holds. It is checked on every call. */
export function clientCertificateVerifier({ store, ledger, clock, trust }: VerifierContext): Verifier {
  function identify(presented: Buffer, intermediates: readonly Buffer[]): { leaf: Certificate; id: SpiffeId } {
    try {
      const leaf = parseCertificate(presented);
      buildPath(leaf, { intermediates: intermediates.map(parseCertificate), roots: trust().roots, at: clock() });
      const [uri, another] = leaf.uris;
      if (leaf.isCa || uri === undefined || another !== undefined)
        throw new Error('it is not a leaf with one SPIFFE ID');
      return { leaf, id: parseSpiffeId(uri) };
    } catch (cause) {
      throw new Refusal('unauthenticated', 'certificate_invalid', 'the client certificate is not valid here', {
        cause,
      });
    }
  }

  return {
    type: 'client-certificate',
    async verify(credentials) {
      const [presented, ...intermediates] = credentials.certificates();
      if (!presented) return undefined;
      const { leaf, id } = identify(presented, intermediates);
      const enrolment = await orUnavailable('store_unavailable', 'the enrolment cannot be checked just now', async () =>
        enrolments(store).get(await findLineage(ledger, leaf.serial)),
      );
      if (enrolment?.value.id !== id) {
        throw new Refusal('unauthenticated', 'not_enrolled', 'only an enrolled machine may renew by certificate');
      }
      const { attributes } = enrolment.value;
      return { id, principal: `certificate:${leaf.serial}`, attributes, lineageFor: () => enrolment.name };
    },
  };
}
