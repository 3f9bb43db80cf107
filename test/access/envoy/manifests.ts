import { networking } from '../manifests.js';

// Builders for machines. As in ../manifests.ts, a name is `NAMESPACE/NAME`, or a name alone in the namespace `shop`.

export const ingress = (number, protocol = 'HTTP', application = 8080, more = {}) => ({
  port: { number, protocol, name: `port-${number}` },
  captureMode: 'NONE',
  defaultEndpoint: `127.0.0.1:${application}`,
  ...more,
});

export const egress = (number, hosts, protocol = 'HTTP', more = {}) => ({
  port: { number, protocol, name: `port-${number}` },
  captureMode: 'NONE',
  hosts: [hosts].flat().map((host) => (host.includes('/') ? host : `*/${host}`)),
  ...more,
});

/** A WorkloadEntry and its Sidecar. With `spiffeId` it has no account. */
export function machine(id, listeners, { spiffeId = undefined as string | undefined, ...entry } = {}) {
  const name = id.split('/').at(-1);
  const spec = { address: '127.0.0.1', labels: { app: name }, serviceAccount: spiffeId ? undefined : name, ...entry };
  return [
    networking('WorkloadEntry', id, spec, spiffeId && { annotations: { 'castellan.io/spiffe-id': spiffeId } }),
    networking('Sidecar', id, { workloadSelector: { labels: { app: name } }, ...listeners }),
  ];
}

/** The host NAME.internal, served by the machine of that name. Each port is `[number, protocol, targetPort]`. */
export function serviceEntry(id, ports, spec = {}) {
  const name = id.split('/').at(-1);
  return networking('ServiceEntry', id, {
    hosts: [`${name}.internal`],
    location: 'MESH_INTERNAL',
    resolution: 'STATIC',
    ports: ports.map(([number, protocol, targetPort]) => ({ number, protocol, targetPort, name: `port-${number}` })),
    workloadSelector: { labels: { app: name } },
    ...spec,
  });
}
