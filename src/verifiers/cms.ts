import { createHash, type KeyObject, verify } from 'node:crypto';
import { fromBER, OctetString } from 'asn1js';
import { ContentInfo, SignedData } from 'pkijs';

/** Content with one signature. Certificates that came with it are never looked at. */
export interface SignedContent {
  /** Not to be believed until `isSignedBy` says so. */
  readonly content: Buffer;
  isSignedBy(key: KeyObject): boolean;
}

const MESSAGE_DIGEST = '1.2.840.113549.1.9.4';
// Anyone can send this, and asn1js takes tens of milliseconds over 12 KiB of junk. AWS's documents are about 1 KiB.
const MAX_BYTES = 4096;
const MAX_NODES = 256;

/** Reads CMS SignedData (RFC 5652, 5) in BER. Only RSA with SHA-256, over signed attributes, can verify. */
export function readSignedContent(ber: Uint8Array<ArrayBuffer>): SignedContent {
  if (ber.length > MAX_BYTES) throw new Error(`it is over ${MAX_BYTES} bytes`);
  const { offset, result } = fromBER(ber, { maxNodes: MAX_NODES });
  if (offset !== ber.length) throw new Error(`it is not one whole BER value of at most ${MAX_NODES} parts`);
  const envelope = new ContentInfo({ schema: result });
  if (envelope.contentType !== ContentInfo.SIGNED_DATA) throw new Error('it is not CMS SignedData');
  const { encapContentInfo, signerInfos } = new SignedData({ schema: envelope.content });
  const [signer, another] = signerInfos;
  const { signedAttrs, signature } = signer ?? {};
  if (!signedAttrs || !signature || another) throw new Error('it must have one signer, with signed attributes');
  if (!(encapContentInfo.eContent instanceof OctetString)) throw new Error('it holds no content');

  const content = Buffer.from(encapContentInfo.eContent.getValue());
  const digest: unknown = signedAttrs.attributes.find(({ type }) => type === MESSAGE_DIGEST)?.values[0];
  return {
    content,
    isSignedBy: (key) =>
      digest instanceof OctetString &&
      createHash('sha256').update(content).digest().equals(Buffer.from(digest.getValue())) &&
      // pkijs has already given these bytes the SET tag under which they were signed.
      verify('sha256', Buffer.from(signedAttrs.encodedValue), key, Buffer.from(signature.getValue())),
  };
}
