import type { Address, Connection } from './connection.js';
import { inRange, oneOf } from './matchers.js';

// ztunnel's routing and RBAC, over the workloads, services and policies of istiod's /debug/ambientz.

/** That page writes a workload's or service's address as base64 of its text. A policy's is base64 of its bytes. */
const addressText = (base64: string) => Buffer.from(base64, 'base64').toString();
const rangeOf = ({ address, length }) => ({
  addressPrefix: Buffer.from(address, 'base64').join('.'),
  prefixLen: length,
});

const workloadAt = ({ workloads }, ip: string) =>
  workloads.find(({ addresses = [] }) => addresses.map(addressText).includes(ip));

function endpointsOf({ workloads }, { namespace, hostname }, port: number) {
  return workloads.flatMap((workload) =>
    (workload.services?.[`${namespace}/${hostname}`]?.ports ?? [])
      .filter(({ servicePort }) => servicePort === port)
      .map(({ targetPort }) => ({
        workload,
        destination: { ip: addressText(workload.addresses[0]), port: targetPort },
      })),
  );
}

/** Where ztunnel may send a connection. `tunnel` is the address of the HBONE peer, if there is one. */
export function ztunnelRoutes(state, target: Address): { destination: Address; tunnel?: string }[] {
  const service = state.services.find(({ addresses = [] }) =>
    addresses.some(({ address }) => addressText(address) === target.ip),
  );
  const addressed = service ?? workloadAt(state, target.ip);
  if (addressed.waypoint) {
    const { hostname, hboneMtlsPort } = addressed.waypoint;
    return endpointsOf(state, hostname, hboneMtlsPort).map(({ destination }) => ({
      destination: target,
      tunnel: destination.ip,
    }));
  }
  const endpoints = service ? endpointsOf(state, service, target.port) : [{ workload: addressed, destination: target }];
  return endpoints.map(({ workload, destination }) => ({
    destination,
    tunnel: workload.tunnelProtocol === 'HBONE' ? destination.ip : undefined,
  }));
}

function textMatches(matcher, text: string) {
  return oneOf(matcher, {
    exact: (value) => text === value,
    prefix: (value) => text.startsWith(value),
    suffix: (value) => text.endsWith(value),
    presence: () => text !== '',
  });
}

function matchHolds(match: object, { source, destination, tunnelPeer }: Connection) {
  const [, principal, namespace = '', account] = /^spiffe:\/\/(.+\/ns\/(.+)\/sa\/(.+))$/.exec(tunnelPeer ?? '') ?? [];
  const tests = {
    namespaces: (matcher) => textMatches(matcher, namespace),
    principals: (matcher) => principal !== undefined && textMatches(matcher, principal),
    serviceAccounts: (wanted) => wanted.namespace === namespace && wanted.serviceAccount === account,
    sourceIps: (range) => inRange(rangeOf(range), source),
    destinationIps: (range) => inRange(rangeOf(range), destination.ip),
    destinationPorts: (port) => port === destination.port,
  };
  const fields = Object.entries(match).map(([field, values]) => {
    const positive = field.replace(/^not(.)/, (_, letter) => letter.toLowerCase());
    return values.some(tests[positive]) === (positive === field);
  });
  // ztunnel skips a match that has no fields.
  return fields.length > 0 && fields.every(Boolean);
}

function policyMatches({ groups = [] }, connection: Connection) {
  const clauseHolds = ({ matches = [] }) =>
    matches.length === 0 || matches.some((match) => matchHolds(match, connection));
  return groups.some(({ rules = [] }) => rules.every(clauseHolds));
}

/** PeerAuthentication reaches ztunnel as DENY policies with these names. Refusal by one is a failure to connect. */
const FROM_PEER_AUTHENTICATION = /^(istio_converted_static_strict|converted_peer_authentication_)/;

export function ztunnelRefusal(state, connection: Connection) {
  const { namespace, authorizationPolicies = [] } = workloadAt(state, connection.destination.ip);
  const applies = (policy) =>
    oneOf(
      { [policy.scope ?? 'GLOBAL']: true },
      {
        GLOBAL: () => true,
        NAMESPACE: () => policy.namespace === namespace,
        WORKLOAD_SELECTOR: () => authorizationPolicies.includes(`${policy.namespace}/${policy.name}`),
      },
    );
  const policies = (state.policies ?? []).filter((policy) => applies(policy) && !policy.dryRun);
  const denials = policies.filter((policy) => policy.action === 'DENY' && policyMatches(policy, connection));
  if (denials.length > 0) return denials.some(({ name }) => FROM_PEER_AUTHENTICATION.test(name)) ? 'fails' : 'deny';
  const allows = policies.filter(({ action }) => action !== 'DENY');
  return allows.length === 0 || allows.some((policy) => policyMatches(policy, connection)) ? undefined : 'deny';
}
