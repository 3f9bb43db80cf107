import type { Mesh, Workload } from '../model/mesh.js';
import { type Chain, chainOf } from '../rules/chain.js';
import { matchesIn } from '../rules/condition.js';
import type { MeshConfig } from '../schemas/mesh-config.js';
import { accessLog } from './access-log.js';
import { cluster, type EnvoyConfig, extension, httpOptions, type Message, POLICY_SLOT } from './config.js';
import { refuseSkippedCustom } from './enforceable.js';
import { authorizerOf, customFilters } from './ext-authz.js';
import { authorizationFilters } from './filters.js';
import { jwtFilter, type Keys } from './jwt.js';
import { httpProxy, listener, route, tcpProxy } from './listeners.js';
import { httpPeerFilter, tcpPeerFilter } from './peer-filter.js';
import type { IngressPort } from './sidecar.js';
import { ANY_MESH_ALPN, meshServerTls } from './tls.js';

const TLS_INSPECTOR = extension('tls', 'filters.listener.tls_inspector.v3.TlsInspector');

const nameOf = ({ port }: IngressPort): string => `inbound|${port}`;

/** The ports on which a machine takes calls, each with its filters in the order in which `Chain` has them. */
export function compileInbound(mesh: Mesh, workload: Workload, ports: readonly IngressPort[], keys: Keys): EnvoyConfig {
  const { config } = mesh;
  const [http, tcp] = [chainOf(mesh, workload, 'http'), chainOf(mesh, workload, 'tcp')];
  const authorizer = ports.length > 0 ? authorizerOf(mesh, workload) : undefined;
  const httpPorts = ports.filter(({ protocol }) => protocol === 'http');

  function listenerOf(port: IngressPort): Message {
    if (port.protocol === 'http') return inboundListener(config, port, [httpManager(config, port)], true);
    refuseSkippedCustom(mesh, workload, port.port);
    const filters = [
      ...tcpPeerFilter(config),
      ...customFilters('network', tcp, authorizer),
      ...authorizationFilters('network', tcp),
      tcpProxy(nameOf(port), nameOf(port), { access_log: [accessLog('network')] }),
    ];
    // The inspector waits for the client to speak, which one that expects a greeting never does.
    return inboundListener(config, port, filters, port.mode !== 'DISABLE' || readsSni(tcp));
  }

  const policy = (): Message[] => [
    ...customFilters('http', http, authorizer),
    ...jwtFilter(http, keys),
    ...authorizationFilters('http', http),
  ];
  return {
    listeners: ports.map(listenerOf),
    clusters: [...ports.map(applicationCluster), ...(authorizer ? [authorizer.cluster] : [])],
    httpFilters: [httpPeerFilter(config, httpPorts), ...(httpPorts.length > 0 ? policy() : [])],
  };
}

function applicationCluster(port: IngressPort): Message {
  return cluster(nameOf(port), [{ endpoint: { address: port.application } }], port.isHttp2 ? httpOptions('http2') : {});
}

/** An HTTP port's two chains are the same in every mode that has them, so a change of mode drains neither. */
function inboundListener(config: MeshConfig, port: IngressPort, filters: Message[], inspects: boolean): Message {
  const { mode, protocol } = port;
  const passesOtherTls = protocol === 'tcp' && mode === 'PERMISSIVE';
  const secure = {
    filter_chain_match: { transport_protocol: 'tls', application_protocols: passesOtherTls ? ANY_MESH_ALPN : [] },
    transport_socket: meshServerTls(config, protocol),
    filters,
  };
  const plain = { filter_chain_match: { transport_protocol: 'raw_buffer' }, filters };
  const opaque = { filter_chain_match: { transport_protocol: 'tls' }, filters };
  return listener('inbound', port, {
    listener_filters: inspects ? [TLS_INSPECTOR] : [],
    // A pool may open a TCP connection long before it uses it.
    listener_filters_timeout: protocol === 'tcp' ? '0s' : undefined,
    filter_chains: [
      ...(mode === 'DISABLE' ? [] : [secure]),
      ...(mode === 'STRICT' ? [] : [plain]),
      ...(mode !== 'STRICT' && protocol === 'tcp' ? [opaque] : []),
    ],
  });
}

function httpManager({ pathNormalization: { normalization } }: MeshConfig, port: IngressPort): Message {
  const host = { name: 'application', domains: ['*'], routes: [route(nameOf(port))] };
  return httpProxy(nameOf(port), [host], [POLICY_SLOT], {
    normalize_path: normalization !== 'NONE',
    merge_slashes: normalization.includes('MERGE_SLASHES'),
    path_with_escaped_slashes_action: normalization.startsWith('DECODE') ? 'UNESCAPE_AND_FORWARD' : 'KEEP_UNCHANGED',
    // Otherwise a caller would choose its `remote.ip` with X-Forwarded-For.
    use_remote_address: true,
    skip_xff_append: true,
    forward_client_cert_details: 'SANITIZE_SET',
    set_current_client_cert_details: { uri: true },
    access_log: [accessLog('http')],
  });
}

function readsSni({ custom, audit, deny, allow, dryRun }: Chain): boolean {
  return [...custom, ...audit, ...deny, ...allow, ...dryRun]
    .flatMap(({ rules }) => rules.flatMap(({ condition }) => matchesIn(condition)))
    .some(({ attribute }) => attribute === 'connection.sni');
}
