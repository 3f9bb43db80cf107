import { networking } from '../access/manifests.js';

export const idOf = (name: string, namespace = 'shop') => `spiffe://cluster.local/ns/${namespace}/sa/${name}`;

export const http = (number: number) => ({ number, protocol: 'HTTP', name: `http-${number}` });
export const tcp = (number: number) => ({ number, protocol: 'TCP', name: `tcp-${number}` });

/** A machine and its service. Its `ports` all lead to `appPort`. `calls` has pairs of another machine and its port. */
export function machine(
  name: string,
  { namespace = 'shop', address = '127.0.0.1', account = name, ports = [http(8080)], appPort = 9080, calls = [] } = {},
) {
  const [id, labels, captureMode] = [`${namespace}/${name}`, { app: name }, 'NONE'];
  const ingress = ports.map((port) => ({ port, captureMode, defaultEndpoint: `127.0.0.1:${appPort}` }));
  const egress = calls.map(([other, port]) => ({ port, captureMode, hosts: [`./${other}.internal`] }));
  const service = { hosts: [`${name}.internal`], location: 'MESH_INTERNAL', resolution: 'STATIC', ports };
  return [
    networking('WorkloadEntry', id, { address, serviceAccount: account, labels }),
    networking('ServiceEntry', id, { ...service, workloadSelector: { labels } }),
    networking('Sidecar', id, { workloadSelector: { labels }, ingress, ...(egress.length > 0 && { egress }) }),
  ];
}
