import { generateKeyPairSync, type KeyObject, randomInt } from 'node:crypto';
import type { Library } from '../../keystores/pkcs11-library.js';

// A stand-in for how Yubico's PKCS#11 module names P-256 keys. The device holds a two-byte ID and a 40-byte label.
// Longer ones go in a side object, which a process knows of only if it wrote it or has logged in since.

const [CLASS, LABEL, KEY_TYPE, ID, EC_PARAMS, EC_POINT] = [0x0, 0x3, 0x100, 0x102, 0x180, 0x181];
const PRIVATE = 3;

type Template = { type: number; value?: unknown }[];
interface Key {
  id: Buffer;
  label: string;
  side: { id: Buffer; label: string };
  publicKey: KeyObject;
}

const valueIn = (template: Template, wanted: number) => template.find(({ type }) => type === wanted)?.value;

export function yubiHsm(failure: (method: string, reason: string) => Error) {
  const keys = new Set<Key>();
  /** `collisions` is how many IDs will turn out to belong to keys in domains that we cannot see. */
  const device = { keys, collisions: 0, generate, startLibrary };

  function generate(label: string, id: Buffer) {
    const own = id.length === 2 ? id : Buffer.from([randomInt(1, 255), randomInt(256)]);
    const { publicKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
    const key = { id: own, label: label.slice(0, 40), side: { id, label }, publicKey };
    keys.add(key);
    return key;
  }

  function startLibrary(): Library {
    let known = new Set<Key>();
    let found: object[] = [];
    const nameOf = (key: Key) => (known.has(key) ? key.side : key);
    const methods = {
      C_GetSlotList: () => [0],
      C_GetTokenInfo: () => ({ label: 'YubiHSM', flags: 0 }),
      C_Login() {
        known = new Set(keys);
      },
      C_GenerateKeyPair(_session, _mechanism, _public, template: Template) {
        if (device.collisions-- > 0) throw failure('C_GenerateKeyPair', 'CKR_ATTRIBUTE_VALUE_INVALID');
        const key = generate(valueIn(template, LABEL) as string, valueIn(template, ID) as Buffer);
        known.add(key);
        return { privateKey: { key, kind: PRIVATE }, publicKey: { key } };
      },
      C_FindObjectsInit(_session, template: Template) {
        const [label, id] = [valueIn(template, LABEL), valueIn(template, ID) as Buffer | undefined];
        found = [...keys]
          .filter((key) => (!label || nameOf(key).label === label) && (!id || nameOf(key).id.equals(id)))
          .map((key) => ({ key, kind: valueIn(template, CLASS) }));
      },
      C_FindObjects: () => found,
      C_GetAttributeValue(_session, { key }, [{ type }]: Template) {
        const values = {
          [ID]: nameOf(key).id,
          [KEY_TYPE]: Buffer.from([3]),
          [EC_PARAMS]: Buffer.from('06082a8648ce3d030107', 'hex'),
          [EC_POINT]: key.publicKey.export({ type: 'spki', format: 'der' }),
        };
        return [{ value: values[type] }];
      },
      C_DestroyObject: (_session, { key, kind }) => kind === PRIVATE && keys.delete(key),
    };
    return { invoke: async (method, ...args) => methods[method]?.(...args), close() {} };
  }
  return device;
}
