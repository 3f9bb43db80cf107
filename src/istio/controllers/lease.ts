import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import type { Cluster } from '../../kubernetes/cluster.js';
import { hasStatus } from '../../kubernetes/error.js';
import { apiPath, type KubernetesObject } from '../../kubernetes/objects.js';
import { MANAGED_BY } from '../../kubernetes/secrets.js';
import { SECOND } from '../../runtime/time.js';

export interface Lease {
  /** Takes the lease if it is free, or renews it. Call it several times in each duration. */
  contend(): Promise<void>;
  /** Turns false well before anyone else may take the lease, whether or not the API server can be reached. */
  held(): boolean;
  /** Lets another replica take over at once. */
  release(): Promise<void>;
}

interface LeaseObject extends KubernetesObject {
  readonly spec?: {
    readonly holderIdentity?: string;
    readonly leaseDurationSeconds?: number;
    readonly leaseTransitions?: number;
  };
}

/** A lease has lapsed once we have seen it unchanged for its whole duration, so no two clocks are ever compared. */
export function leaseOf(cluster: Cluster, name: string, duration: number): Lease {
  const collection = apiPath`/apis/coordination.k8s.io/v1/namespaces/${cluster.namespace}/leases`;
  const path = `${collection}/${name}`;
  const identity = `${hostname()}_${randomBytes(4).toString('hex')}`;
  const timeout = duration / 2;
  let seen: { version?: string; at: number } | undefined;
  let heldUntil = 0;
  /** Whether the Lease may bear our name. */
  let claimed = false;

  function isFree(lease: LeaseObject | undefined): boolean {
    const version = lease?.metadata.resourceVersion;
    if (!seen && !lease) return true;
    if (!seen || seen.version !== version) seen = { version, at: performance.now() };
    // The holder of a Lease that was deleted goes on until it finds that out, and is the one to make it again.
    if (!lease && claimed) return true;
    if (lease && [undefined, '', identity].includes(lease.spec?.holderIdentity)) return true;
    return performance.now() - seen.at > (lease?.spec?.leaseDurationSeconds ?? duration / SECOND) * SECOND;
  }

  async function claim(lease: LeaseObject | undefined): Promise<void> {
    const began = performance.now();
    // The API wants six fractional digits.
    const now = new Date().toISOString().replace('Z', '000Z');
    const taking = lease?.spec?.holderIdentity !== identity;
    const spec = {
      ...lease?.spec,
      ...(taking && { acquireTime: now, leaseTransitions: (lease?.spec?.leaseTransitions ?? -1) + 1 }),
      holderIdentity: identity,
      leaseDurationSeconds: Math.ceil(duration / SECOND),
      renewTime: now,
    };
    const body = { metadata: lease?.metadata ?? { name, labels: MANAGED_BY }, spec };
    claimed = true;
    await cluster.request(lease ? 'PUT' : 'POST', lease ? path : collection, { body, timeout });
    heldUntil = began + (2 * duration) / 3;
  }

  return {
    async contend() {
      const lease = await cluster.get<LeaseObject>(path, { timeout });
      try {
        if (isFree(lease)) return await claim(lease);
      } catch (error) {
        if (!hasStatus(error, 409)) throw error;
      }
      heldUntil = 0;
      claimed = false;
    },
    held: () => performance.now() < heldUntil,
    async release() {
      heldUntil = 0;
      if (!claimed) return;
      claimed = false;
      const lease = await cluster.get<LeaseObject>(path, { timeout });
      if (lease?.spec?.holderIdentity !== identity) return;
      await cluster.request('PUT', path, { body: { ...lease, spec: { ...lease.spec, holderIdentity: '' } }, timeout });
    },
  };
}
