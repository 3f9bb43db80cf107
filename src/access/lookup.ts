import { UsageError } from '../runtime/errors.js';
import { unique } from './collections.js';
import type { Target } from './evaluate/call.js';
import type { Mesh, Workload } from './model/mesh.js';
import { OUTSIDE, supposedCaller } from './model/workloads.js';
import { nearest } from './nearest.js';

export function notFound(what: string, name: string, known: readonly string[]): UsageError {
  const meant = known.find((id) => id.endsWith(`/${name.split('/').at(-1)}`)) ?? nearest(name, known);
  const some = `${unique(known).slice(0, 10).join(', ') || 'none'}${known.length > 10 ? ' and more' : ''}`;
  return new UsageError(`the input has no ${what} ${name}; ${meant ? `did you mean ${meant}?` : `it has ${some}`}`);
}

/** By the name of its controller, or else of the object that it was read from, such as a Pod or a Gateway. */
function workloadsNamed({ workloads }: Mesh, name: string): Workload[] {
  const byId = workloads.filter(({ id }) => id === name);
  return byId.length > 0
    ? byId
    : workloads.filter(({ resource }) => `${resource?.namespace}/${resource?.name}` === name);
}

/** `NAMESPACE/NAME`, `outside`, or a SPIFFE ID. Pods of one name that differ, as during a rollout, are several. */
export function findCallers(mesh: Mesh, name: string): Workload[] {
  if (name === OUTSIDE.id) return [OUTSIDE];
  if (name.startsWith('spiffe://')) return [supposedCaller(name)];
  const workloads = workloadsNamed(mesh, name);
  if (workloads.length > 0) return workloads;
  const behindService = mesh.services.find(({ id }) => id === name)?.workloads ?? [];
  if (behindService.length > 0) return [...behindService];
  throw notFound(
    'workload',
    name,
    mesh.workloads.map(({ id }) => id),
  );
}

/** `NAMESPACE/SERVICE:PORT`, or `HOST:PORT`. Where no Service has the name, or after `pod:`, it is a workload's. */
export function findTargets(mesh: Mesh, address: string): Target[] {
  const [, direct, name = '', port] = /^(pod:)?([^:]+)(?::([\w-]+))?$/.exec(address) ?? [];
  if (!name) throw new UsageError(`${address} is not NAMESPACE/SERVICE:PORT`);
  const service = direct
    ? undefined
    : (mesh.services.find(({ id, host }) => id === name || host === name) ??
      mesh.services.find(({ resource }) => `${resource.namespace}/${resource.name}` === name));
  if (service) {
    const { ports } = service;
    const servicePort = ports.find(({ number, name }) =>
      port ? String(number) === port || name === port : ports.length === 1,
    );
    if (servicePort) return [{ service, servicePort }];
    const known = ports.map(({ number, target }) => (number === target ? number : `${number} (to ${target})`));
    throw new UsageError(
      `${service.resource.id} has no TCP port ${port ?? 'by default'}; its ports are ${known.join(', ') || 'none'}`,
    );
  }
  const workloads = workloadsNamed(mesh, name);
  if (workloads.length === 0)
    throw notFound(
      direct ? 'workload' : 'Service',
      name,
      (direct ? mesh.workloads : mesh.services).map(({ id }) => id),
    );
  if (!(Number(port) >= 1 && Number(port) <= 65535)) throw new UsageError(`${address} needs a port from 1 to 65535`);
  return workloads.map((workload) => ({ workload, port: Number(port) }));
}
