import { createPublicKey, type KeyObject, randomInt } from 'node:crypto';
import { hex } from '../src/pki/der.js';
import type { KeyType } from '../src/pki/signer.js';
import { Pkcs11Failure } from './pkcs11-library.js';
import type { Session } from './pkcs11-session.js';

export interface KeyName {
  readonly label: string;
  readonly id?: Buffer;
}

type KeyPair = Record<'privateKey' | 'publicKey', Buffer>;

/** The CKA_ numbers of PKCS#11 2.40. */
const ATTRIBUTES = {
  class: 0x0,
  token: 0x1,
  private: 0x2,
  label: 0x3,
  keyType: 0x100,
  id: 0x102,
  sensitive: 0x103,
  encrypt: 0x104,
  decrypt: 0x105,
  wrap: 0x106,
  unwrap: 0x107,
  sign: 0x108,
  verify: 0x10a,
  derive: 0x10c,
  modulus: 0x120,
  modulusBits: 0x121,
  publicExponent: 0x122,
  extractable: 0x162,
  ecParams: 0x180,
  ecPoint: 0x181,
} as const;
type Attribute = keyof typeof ATTRIBUTES;
type Attributes = Partial<Record<Attribute, boolean | number | string | Buffer>>;

const CLASSES = { public: 2, private: 3 };
const CKK_RSA = 0;
const CKK_EC = 3;
const CKM_RSA_PKCS_KEY_PAIR_GEN = 0x0;
const CKM_EC_KEY_PAIR_GEN = 0x1040;
const FOUND_AT_ONCE = 100;
const ID_ATTEMPTS = 8;

const CURVES = [
  { crv: 'P-256', oid: hex('06082a8648ce3d030107'), width: 32 },
  { crv: 'P-384', oid: hex('06052b81040022'), width: 48 },
];

function template(attributes: Attributes): object[] {
  const given = Object.entries(attributes).filter(([, value]) => value !== undefined);
  return given.map(([name, value]) => ({ type: ATTRIBUTES[name as Attribute], value }));
}

async function read(session: Session, handle: Buffer, name: Attribute): Promise<Buffer> {
  const [found] = await session<{ value: Buffer }[]>('C_GetAttributeValue', handle, [{ type: ATTRIBUTES[name] }]);
  return found?.value ?? Buffer.alloc(0);
}

export const idOf = (session: Session, handle: Buffer): Promise<Buffer> => read(session, handle, 'id');

export const labelOf = async (session: Session, handle: Buffer): Promise<string> =>
  (await read(session, handle, 'label')).toString();

export async function findKeys(
  session: Session,
  kind: keyof typeof CLASSES,
  name: Partial<KeyName>,
): Promise<Buffer[]> {
  await session('C_FindObjectsInit', template({ class: CLASSES[kind], ...name }));
  const handles: Buffer[] = [];
  for (let more = true; more; ) {
    const batch = await session<Buffer[]>('C_FindObjects', FOUND_AT_ONCE);
    handles.push(...batch);
    more = batch.length === FOUND_AT_ONCE;
  }
  await session('C_FindObjectsFinal');
  return handles;
}

/** Makes a key pair under an ID that no other key has, and gives the ID. It is two bytes, all that a YubiHSM holds. */
export async function generateKeyPair(session: Session, label: string, keyType: KeyType): Promise<Buffer> {
  let refusal: unknown;
  for (let attempt = 0; attempt < ID_ATTEMPTS; attempt++) {
    // To a YubiHSM, 0 means any ID.
    const id = hex(randomInt(1, 0xffff).toString(16).padStart(4, '0'));
    try {
      const pair = await generateWithId(session, label, id, keyType);
      // Most tokens let keys share an ID, so this is looked at afterwards, when it covers a racing replica's too.
      if ((await findKeys(session, 'private', { id })).length <= 1) return id;
      for (const handle of [pair.privateKey, pair.publicKey]) await session('C_DestroyObject', handle);
    } catch (error) {
      // A YubiHSM's answer to an ID that is taken.
      if (!(error instanceof Pkcs11Failure && error.reason.startsWith('CKR_ATTRIBUTE_VALUE_INVALID'))) throw error;
      refusal = error;
    }
  }
  throw new Error(`the token took no ${keyType} key under any of ${ID_ATTEMPTS} IDs`, { cause: refusal });
}

/** The private key can sign, can do nothing else, and cannot leave the token. */
function generateWithId(session: Session, label: string, id: Buffer, keyType: KeyType): Promise<KeyPair> {
  const curve = CURVES.find(({ crv }) => crv === keyType);
  const shape = curve
    ? { ecParams: curve.oid }
    : { modulusBits: Number(keyType.slice('RSA-'.length)), publicExponent: hex('010001') };
  const both = { token: true, label, id, derive: false };
  return session(
    'C_GenerateKeyPair',
    { mechanism: curve ? CKM_EC_KEY_PAIR_GEN : CKM_RSA_PKCS_KEY_PAIR_GEN },
    template({ ...both, ...shape, verify: true, encrypt: false, wrap: false }),
    template({
      ...both,
      private: true,
      sensitive: true,
      extractable: false,
      sign: true,
      decrypt: false,
      unwrap: false,
    }),
  );
}

export async function publicKeyOf(session: Session, privateKey: Buffer, label: string): Promise<KeyObject> {
  // A CK_ULONG in the machine's byte order. Every standard key type fits in one byte of it.
  const keyType = Math.max(...(await read(session, privateKey, 'keyType')));
  if (keyType === CKK_RSA) {
    const n = (await read(session, privateKey, 'modulus')).toString('base64url');
    const e = (await read(session, privateKey, 'publicExponent')).toString('base64url');
    return createPublicKey({ format: 'jwk', key: { kty: 'RSA', n, e } });
  }
  const parameters = keyType === CKK_EC ? await read(session, privateKey, 'ecParams') : undefined;
  const curve = CURVES.find(({ oid }) => parameters?.equals(oid));
  if (!curve) throw new Error(`PKCS#11 key ${label} is not P-256, P-384 or RSA; use one of those`);

  // Only the public object has the point. Tools give it the private key's ID, and not always its label.
  const id = await idOf(session, privateKey);
  let [handle] = await findKeys(session, 'public', { label, id: id.length > 0 ? id : undefined });
  if (!handle && id.length > 0) [handle] = await findKeys(session, 'public', { id });
  if (!handle) throw new Error(`PKCS#11 key ${label} has no public key beside it; store one with the same ID`);
  // Whether or not the token wraps the point in an OCTET STRING, it ends with x and y.
  const point = await read(session, handle, 'ecPoint');
  const x = point.subarray(-2 * curve.width, -curve.width).toString('base64url');
  const y = point.subarray(-curve.width).toString('base64url');
  return createPublicKey({ format: 'jwk', key: { kty: 'EC', crv: curve.crv, x, y } });
}
