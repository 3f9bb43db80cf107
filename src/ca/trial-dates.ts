import { type Certificate, parseCertificate } from '../pki/certificate.js';
import { BIT_STRING, DerReader, encode, encodeTime, SEQUENCE, tagged, ZERO } from '../pki/der.js';
import { generateKey, localSigner, type Signer, signatureScheme, spkiOf } from '../pki/signer.js';
import type { Credentials } from './trial-handshake.js';

const ALWAYS = encode(SEQUENCE, encodeTime(0), encodeTime(Date.UTC(9999, 0)));
const NEVER = encode(SEQUENCE, encodeTime(0), encodeTime(0));

/**
 * A copy of `credentials` that looks to OpenSSL, whatever the system's clock says, as the original does at time `at`.
 * Only dates, keys and signatures differ: each key is replaced by a throwaway one, so nobody trusts the copy.
 */
export async function redate({ key, chain, roots }: Credentials, at: number): Promise<Credentials> {
  const all = [...chain, ...roots];
  const signers = new Map([[chain[0]?.spki.toString('hex'), localSigner(key)]]);
  async function signerFor({ spki }: Certificate): Promise<Signer> {
    const signer = signers.get(spki.toString('hex')) ?? localSigner(await generateKey('P-256'));
    signers.set(spki.toString('hex'), signer);
    return signer;
  }

  const copies: Certificate[] = [];
  for (const certificate of all) {
    const parent = all.find((ca) => ca.subject.equals(certificate.issuer) && certificate.isSignedBy(ca.publicKey));
    const validity = certificate.notBefore <= at && at <= certificate.notAfter ? ALWAYS : NEVER;
    copies.push(
      await copy(certificate, validity, await signerFor(certificate), await signerFor(parent ?? certificate)),
    );
  }
  return { key, chain: copies.slice(0, chain.length), roots: copies.slice(chain.length) };
}

async function copy({ der }: Certificate, validity: Buffer, subject: Signer, issuer: Signer): Promise<Certificate> {
  const { identifier } = signatureScheme(issuer.publicKey);
  const reader = DerReader.sequence(der).enter(SEQUENCE);
  const version = reader.optional(tagged(0))?.bytes ?? Buffer.alloc(0);
  // Serial, algorithm, issuer, validity, subject, key, and the rest (RFC 5280, 4.1).
  const fields = reader.rest().map(({ bytes }) => bytes);
  const changed = fields.with(1, identifier).with(3, validity).with(5, spkiOf(subject.publicKey));
  const toBeSigned = encode(SEQUENCE, version, ...changed);
  const signature = encode(BIT_STRING, ZERO, await issuer.sign(toBeSigned));
  return parseCertificate(encode(SEQUENCE, toBeSigned, identifier, signature));
}
