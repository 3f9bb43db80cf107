import { createHash } from 'node:crypto';
import type { Delegation } from '../../ca/issuers/delegated-issuer.js';
import { createBundle, type KeyCertBundle } from '../../pki/bundle.js';
import { readCertificates, writeCertificates } from '../../pki/certificate.js';
import { generateKey, localSigner } from '../../pki/signer.js';
import type { Context } from '../../runtime/context.js';
import { MINUTE } from '../../runtime/time.js';
import type { Versioned } from '../../store/records.js';
import type { Store } from '../../store/store.js';
import type { IssuerKeys } from './issuer-keys.js';
import { ownCrl } from './own.js';
import { hasCrls, type StoredIssuer, storedIssuers } from './stored.js';

/** The kubelet takes up to two minutes to bring a ConfigMap to a pod. */
const PROPAGATION = 3 * MINUTE;

export interface OpenedIssuer extends Versioned<StoredIssuer> {
  /** Absent if its key is sealed under another secret. */
  readonly bundle?: KeyCertBundle;
}

/** The delegated issuers of all replicas. */
export interface IssuerStore {
  /** The newest first. */
  list(): Promise<OpenedIssuer[]>;
  /**
   * Has a new key certified, and stores it with an empty CRL. Of replicas that saw the same `siblings` and add one at
   * once, only the first does.
   */
  add(parent: string, siblings: readonly OpenedIssuer[], certify: Delegation['certify']): Promise<void>;
}

export function issuerStore(
  { store, trustDomain, clock, maxTtl }: Context & { readonly store: Store; readonly maxTtl: number },
  openKeys: () => Promise<IssuerKeys>,
): IssuerStore {
  const records = storedIssuers(store);
  let bundles = new Map<string, KeyCertBundle | undefined>();

  async function open({ sealedKey, chain, createdAt }: StoredIssuer): Promise<KeyCertBundle | undefined> {
    if (bundles.has(chain)) return bundles.get(chain);
    const key = (await openKeys()).unseal(sealedKey);
    if (!key) return undefined;
    const path = readCertificates(chain);
    const roots = path.slice(-1);
    const now = Math.max(createdAt, path[0].notBefore);
    return createBundle({ signer: localSigner(key), certificate: path[0], chain: path, roots, trustDomain, now });
  }

  return {
    async list() {
      const opened: OpenedIssuer[] = [];
      for (const record of await records.list()) opened.push({ ...record, bundle: await open(record.value) });
      bundles = new Map(opened.map(({ value, bundle }) => [value.chain, bundle]));
      return opened.sort((a, b) => b.value.createdAt - a.value.createdAt || (a.name < b.name ? -1 : 1));
    },
    async add(parent, siblings, certify) {
      const [keys, key] = [await openKeys(), await generateKey('P-256')];
      const bundle = await certify(localSigner(key));
      const { path, notAfter } = bundle;
      const now = clock();
      const wait = (await hasCrls(store)) ? Math.min(PROPAGATION, (notAfter - now) / 8) : 0;
      const place = JSON.stringify([keys.id, parent, siblings.map(({ value }) => value.sealedKey)]);
      await records.put(createHash('sha256').update(place).digest('hex').slice(0, 32), {
        parent,
        chain: writeCertificates(path),
        sealedKey: keys.seal(key),
        createdAt: now,
        signsFrom: now + wait,
        notAfter,
        crl: await ownCrl(bundle, { entries: [], now, maxTtl }),
      });
    },
  };
}
