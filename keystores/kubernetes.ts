import type { KeyObject } from 'node:crypto';
import { generateKey, localSigner, readPrivateKey, writePrivateKey } from '../src/pki/signer.js';
import type { KeyStore } from './keystore.js';

type Texts = Readonly<Record<string, string>>;

/** As much of a Kubernetes client as is needed here. Its errors carry the HTTP `status`. */
export interface SecretsClient {
  readonly namespace: string;
  request<T>(
    method: 'GET' | 'POST' | 'DELETE',
    path: string,
    call?: { readonly body?: unknown; readonly query?: Texts; readonly headers?: Texts },
  ): Promise<T>;
}

const FIELD = 'key.pem';
const TYPE = 'castellan/key';
const METADATA_ONLY = { accept: 'application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1' };

/** One immutable Secret per key, in the client's namespace. */
export function kubernetesKeyStore(client: SecretsClient): KeyStore {
  const { namespace } = client;
  const collection = `/api/v1/namespaces/${encodeURIComponent(namespace)}/secrets`;

  function pathOf(name: string): string {
    if (!/^[a-z0-9][a-z0-9.-]*$/.test(name)) throw new Error(`${JSON.stringify(name)} is not the name of a Secret`);
    return `${collection}/${name}`;
  }

  async function read(name: string): Promise<KeyObject> {
    const path = pathOf(name);
    try {
      const { data } = await client.request<{ data?: Record<string, string> }>('GET', path);
      return readPrivateKey(Buffer.from(data?.[FIELD] ?? '', 'base64').toString());
    } catch (cause) {
      const remedy = statusOf(cause) === 404 ? '; restore it from a backup' : '';
      throw new Error(`cannot open the CA key, ${FIELD} in Secret ${namespace}/${name}${remedy}`, { cause });
    }
  }

  async function writeIfAbsent(name: string, key: KeyObject, query?: Record<string, string>): Promise<void> {
    const body = {
      metadata: { name, labels: { 'app.kubernetes.io/managed-by': 'castellan' } },
      type: TYPE,
      immutable: true,
      data: { [FIELD]: Buffer.from(writePrivateKey(key)).toString('base64') },
    };
    await client.request('POST', collection, { body, query }).catch(unless(409));
  }

  return {
    type: 'kubernetes',
    async create(name, keyType) {
      await writeIfAbsent(name, await generateKey(keyType));
      return name;
    },
    async import(name, key) {
      await writeIfAbsent(name, key);
      if (!key.equals(await read(name))) throw new Error(`Secret ${namespace}/${name} already holds another key`);
      return name;
    },
    open: async (name) => localSigner(await read(name)),
    async list() {
      const call = { query: { fieldSelector: `type=${TYPE}` }, headers: METADATA_ONLY };
      // A Role that was written by hand may not grant `list`, which nothing else here needs.
      const found = await client
        .request<{ items: { metadata: { name: string } }[] | null }>('GET', collection, call)
        .catch(unless(403));
      return found?.items?.map(({ metadata }) => metadata.name) ?? [];
    },
    async destroy(name) {
      await client.request('DELETE', pathOf(name)).catch(unless(404));
    },
    async check() {
      await writeIfAbsent('castellan-check', await generateKey('P-256'), { dryRun: 'All' });
      await client.request('GET', pathOf('castellan-check')).catch(unless(404));
    },
  };
}

function statusOf(error: unknown): number | undefined {
  return (error as { status?: number }).status;
}

function unless(status: number): (error: unknown) => undefined {
  return (error) => {
    if (statusOf(error) !== status) throw error;
  };
}
