import { createHash, randomUUID } from 'node:crypto';
import type { Cluster } from '../kubernetes/cluster.js';
import { hasStatus } from '../kubernetes/error.js';
import { pages } from '../kubernetes/list.js';
import type { KubernetesObject } from '../kubernetes/objects.js';
import { dataOf, MANAGED_BY, type SecretObject, secretPath, secretsPath, textsOf } from '../kubernetes/secrets.js';
import type { Store, StoredValue } from './store.js';

const TYPE = 'castellan/record';
const KIND_LABEL = 'castellan/kind';
const METADATA_ONLY = { accept: 'application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1' };
/** The API server's limit on a Secret's data. */
const MAX_BYTES = 1024 * 1024;

/** One Secret per record, in our own namespace. Reading a record is one GET by name, over a connection kept open. */
export function kubernetesStore(cluster: Cluster): Store {
  const { namespace } = cluster;
  const collection = secretsPath(namespace);

  function decode(secret: SecretObject): StoredValue {
    const { name, value } = textsOf(secret);
    if (name === undefined || value === undefined) {
      throw new Error(`Secret ${namespace}/${secret.metadata.name} has lost its name or value; restore it`);
    }
    return { name, value, version: secret.metadata.resourceVersion };
  }

  return {
    async get(kind, name) {
      const secret = await cluster.get<SecretObject>(secretPath(namespace, secretName(kind, name)));
      return secret && decode(secret);
    },
    async list(kind) {
      const call = { query: { labelSelector: `${KIND_LABEL}=${kind}` } };
      const records: StoredValue[] = [];
      for await (const { items } of pages<SecretObject>(cluster, collection, call)) records.push(...items.map(decode));
      return records.sort((a, b) => (a.name < b.name ? -1 : 1));
    },
    async put(kind, name, value, version) {
      if (version !== undefined && !isVersion(version)) return undefined;
      // The API server keeps the version of a write that changes nothing, so each write changes something.
      const texts = { name, value, write: randomUUID() };
      if (Buffer.byteLength(Object.values(texts).join('')) > MAX_BYTES) {
        throw new Error(`the record ${kind}/${name} would not fit in a Secret's 1 MiB; use the postgres store`);
      }
      const labels = { ...MANAGED_BY, [KIND_LABEL]: kind };
      const metadata = { name: secretName(kind, name), resourceVersion: version, labels };
      const call = { body: { metadata, type: TYPE, data: dataOf(texts) } };
      try {
        const written = await (version === undefined
          ? cluster.request<SecretObject>('POST', collection, call)
          : cluster.request<SecretObject>('PUT', secretPath(namespace, metadata.name), call));
        return written.metadata.resourceVersion;
      } catch (error) {
        // To a POST, 404 says that there is no such namespace.
        if (hasStatus(error, 409) || (version !== undefined && hasStatus(error, 404))) return undefined;
        throw error;
      }
    },
    async delete(kind, name, resourceVersion) {
      if (!isVersion(resourceVersion)) return false;
      try {
        const body = { preconditions: { resourceVersion } };
        await cluster.request('DELETE', secretPath(namespace, secretName(kind, name)), { body });
        return true;
      } catch (error) {
        if (hasStatus(error, 404, 409)) return false;
        throw error;
      }
    },
    async kinds() {
      const call = { query: { labelSelector: KIND_LABEL }, headers: METADATA_ONLY };
      const kinds = new Set<string | undefined>();
      for await (const { items } of pages<KubernetesObject>(cluster, collection, call)) {
        for (const { metadata } of items) kinds.add(metadata.labels?.[KIND_LABEL]);
      }
      return [...kinds].filter((kind) => kind !== undefined);
    },
    now: cluster.now,
    // The connection is shared, and is closed by whoever opened it.
    async close() {},
  };
}

/** A record's name may be any text, and a Secret's may not. */
function secretName(kind: string, name: string): string {
  return `castellan-${kind}-${createHash('sha256').update(name).digest('hex').slice(0, 40)}`;
}

/** A PUT whose resourceVersion is empty or zero overwrites whatever is there. */
function isVersion(version: string): boolean {
  return !/^0*$/.test(version);
}
