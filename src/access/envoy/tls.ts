import { isIP } from 'node:net';
import { federatedRootsName } from '../../protocol/secret-names.js';
import { unique } from '../collections.js';
import type { Place, Service } from '../model/mesh.js';
import { ownTrustDomains, trustedDomains } from '../rules/trust-domains.js';
import type { MeshConfig, TlsSettings } from '../schemas/mesh-config.js';
import type { ClientTls } from '../schemas/networking.js';
import { extension, type Message, SDS_CLUSTER } from './config.js';
import { CompileError } from './error.js';
import { uriSan } from './matchers.js';

/** How a port that takes both tells the mesh's mTLS from an application's own TLS. */
export const MESH_ALPN = { http: ['istio-http/1.1', 'istio-h2', 'istio'], tcp: ['istio'] };
export const ANY_MESH_ALPN = [...MESH_ALPN.http, 'istio-http/1.0', 'istio-peer-exchange'];

function tlsParameters({ minProtocolVersion, cipherSuites, ecdhCurves }: TlsSettings): Message {
  return {
    tls_minimum_protocol_version: minProtocolVersion === 'TLSV1_3' ? 'TLSv1_3' : 'TLSv1_2',
    tls_maximum_protocol_version: 'TLSv1_3',
    cipher_suites: cipherSuites,
    ecdh_curves: ecdhCurves,
  };
}

function transportSocket(side: 'Upstream' | 'Downstream', fields: Message): Message {
  return extension('envoy.transport_sockets.tls', `transport_sockets.tls.v3.${side}TlsContext`, fields);
}

function fromAgent(name: string): Message {
  const source = { api_type: 'GRPC', grpc_services: [{ envoy_grpc: { cluster_name: SDS_CLUSTER } }] };
  return { name, sds_config: { api_config_source: source, initial_fetch_timeout: '0s' } };
}

/** Our certificate, and the roots of no more trust domains than the peer may be in. */
function meshContext(config: MeshConfig, domains: readonly string[], names: Message[], alpn: string[]): Message {
  const own = unique(ownTrustDomains(config));
  const foreign = unique(domains).filter((domain) => !own.includes(domain));
  return {
    tls_params: tlsParameters(config.meshMTLS),
    alpn_protocols: alpn,
    tls_certificate_sds_secret_configs: [fromAgent('default')],
    combined_validation_context: {
      default_validation_context: { match_typed_subject_alt_names: names.map(uriSan) },
      validation_context_sds_secret_config: fromAgent(foreign.length > 0 ? federatedRootsName(own, foreign) : 'ROOTCA'),
    },
  };
}

// No session is resumed on either side: a resumed one is not checked against new CRLs or roots.

export function meshServerTls(config: MeshConfig, protocol: 'http' | 'tcp'): Message {
  const domains = trustedDomains(config);
  const names = domains.map((domain) => ({ prefix: `spiffe://${domain}/` }));
  return transportSocket('Downstream', {
    common_tls_context: meshContext(config, domains, names, protocol === 'http' ? ['h2', 'http/1.1'] : []),
    require_client_certificate: true,
    disable_stateless_session_resumption: true,
    disable_stateful_session_resumption: true,
  });
}

/** Secure naming: the server must hold one of `identities`. */
export function meshClientTls(config: MeshConfig, identities: readonly string[], sni: string, alpn: string[]): Message {
  const domains = identities.map((identity) => identity.split('/')[2] ?? '');
  const names = identities.map((exact) => ({ exact }));
  return transportSocket('Upstream', {
    common_tls_context: meshContext(config, domains, names, alpn),
    sni,
    max_session_keys: 0,
  });
}

/** A DestinationRule's SIMPLE or MUTUAL, with the files on the machine that it names. */
export function ordinaryClientTls(
  config: MeshConfig,
  { host, subjectAltNames: serviceNames }: Service,
  tls: ClientTls,
  place: Place,
): Message {
  function file(field: 'caCertificates' | 'caCrl' | 'clientCertificate' | 'privateKey'): Message {
    const filename = tls[field];
    if (typeof filename === 'string' && filename.startsWith('/')) return { filename };
    throw new CompileError(place, `is ${tls.mode}, which on a machine needs ${field} as the absolute path of a file`);
  }
  if (tls.credentialName) throw new CompileError(place, 'has credentialName, but a machine has no Secrets; name files');
  const sni = tls.sni || host;
  const names = [tls.subjectAltNames, serviceNames].find(({ length }) => length > 0) ?? [sni];
  const validation = (): Message => ({
    trusted_ca: file('caCertificates'),
    crl: tls.caCrl ? file('caCrl') : undefined,
    match_typed_subject_alt_names: names.map((exact) => ({
      san_type: exact.includes('://') ? 'URI' : isIP(exact) ? 'IP_ADDRESS' : 'DNS',
      matcher: { exact },
    })),
  });
  const own = tls.mode === 'MUTUAL' && {
    certificate_chain: file('clientCertificate'),
    private_key: file('privateKey'),
  };
  const context = {
    tls_params: tlsParameters(config.tlsDefaults),
    tls_certificates: own ? [own] : [],
    validation_context: tls.insecureSkipVerify ? undefined : validation(),
  };
  return transportSocket('Upstream', { common_tls_context: context, sni });
}
