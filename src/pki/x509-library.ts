import type * as X509 from '@peculiar/x509';
import { describeKey, ecdsaToRaw, type Signer, signatureScheme, spkiOf } from './signer.js';

/** Loads @peculiar/x509, which builds all that is not made per request. A CA that only issues leaves never needs it. */
export async function loadX509(): Promise<typeof X509> {
  await import('reflect-metadata');
  return import('@peculiar/x509');
}

export interface WebCryptoSigner {
  readonly signingAlgorithm: { name: string; hash: string };
  readonly signingKey: CryptoKey;
  readonly crypto: Crypto;
}

/** The library signs through WebCrypto. This presents a {@link Signer} as just enough of it, so a key in a KMS will do. */
export function asWebCrypto(signer: Signer): WebCryptoSigner {
  const { publicKey } = signer;
  const hash = signatureScheme(publicKey).hash === 'sha256' ? 'SHA-256' : 'SHA-384';
  const isRsa = publicKey.asymmetricKeyType === 'rsa';
  const algorithm = isRsa
    ? { name: 'RSASSA-PKCS1-v1_5', hash }
    : { name: 'ECDSA', hash, namedCurve: describeKey(publicKey) };
  const subtle = {
    exportKey: async () => new Uint8Array(spkiOf(publicKey)).buffer,
    async sign(_algorithm: unknown, _key: unknown, data: ArrayBuffer) {
      const signature = await signer.sign(Buffer.from(data));
      return new Uint8Array(isRsa ? signature : ecdsaToRaw(signature, hash === 'SHA-256' ? 32 : 48)).buffer;
    },
  };
  return {
    signingAlgorithm: algorithm,
    signingKey: { algorithm } as unknown as CryptoKey,
    crypto: { subtle, getRandomValues: crypto.getRandomValues.bind(crypto) } as unknown as Crypto,
  };
}
