import type { Mesh, Place, Workload } from '../model/mesh.js';
import { isExportedTo } from '../model/services.js';
import { type Chain, chainOf } from '../rules/chain.js';
import { glob } from '../rules/pattern.js';
import { providerFault } from '../rules/providers.js';
import { type GrpcAuthorizer, grpcAuthorizer, type HttpAuthorizer, httpAuthorizer } from '../schemas/authorizer.js';
import { validate } from '../schemas/validate.js';
import { extension, type Message } from './config.js';
import { CompileError } from './error.js';
import { type Layer, rbacNamespace, shadowFilter, shadowKey } from './filters.js';
import { stringMatcher } from './matchers.js';
import { type ServiceCluster, serviceCluster } from './service-cluster.js';

/** The external authorizer of a workload's CUSTOM policies. */
export interface Authorizer extends ServiceCluster {
  readonly settings: GrpcAuthorizer | HttpAuthorizer;
  readonly host: string;
}

export function authorizerOf(mesh: Mesh, workload: Workload): Authorizer | undefined {
  const [first] = chainOf(mesh, workload, 'http').custom;
  if (!first) return undefined;
  const { resource, provider: name } = first.policy;
  const place: Place = { resource, path: ['spec', 'provider'] };
  if (first.refusal === 'several providers')
    throw new CompileError(place, `is one of the CUSTOM policies of ${workload.id} with different providers; use one`);
  const { envoyExtAuthzHttp: http, envoyExtAuthzGrpc: grpc } =
    mesh.config.extensionProviders.find((provider) => provider.name === name) ?? {};
  if (!http && !grpc)
    throw new CompileError(place, `names the provider ${name}; add it to the mesh config's extensionProviders`);
  const { data: settings, issues } = http ? validate(httpAuthorizer, http) : validate(grpcAuthorizer, grpc);
  if (!settings) throw new CompileError(place, `names the provider ${name}, whose ${issues[0]?.message}`);
  const fault = providerFault(mesh, name);
  if (fault) throw new CompileError(place, `names the provider ${name}, which Istio would not use: ${fault}`);

  const [host = '', namespace] = settings.service.split('/').reverse();
  const candidates = mesh.services.filter(
    (service) =>
      service.host === host &&
      (namespace
        ? service.namespace === namespace
        : isExportedTo(service.exportTo, service.namespace, workload.namespace)),
  );
  const [service] = candidates;
  const servicePort = service?.ports.find(({ number }) => number === settings.port);
  if (candidates.length > 1)
    throw new CompileError(
      place,
      `names the provider ${name}, whose host is in several namespaces; use NAMESPACE/HOST`,
    );
  if (!service || !servicePort)
    throw new CompileError(place, `names the provider ${name}, but no service has ${host}:${settings.port}`);
  return { settings, host, ...serviceCluster(mesh, workload, { service, servicePort }, http ? 'downstream' : 'http2') };
}

/** The CUSTOM rules as shadow rules, and then a filter that asks the authorizer only if one of them has matched. */
export function customFilters(layer: Layer, { custom }: Chain, authorizer: Authorizer | undefined): Message[] {
  if (!authorizer || custom.length === 0) return [];
  const { settings, name, host } = authorizer;
  const timeout = inSeconds(settings.timeout);
  const body = settings.includeRequestBodyInCheck;
  const ofLayer =
    layer === 'network'
      ? { stat_prefix: 'custom' }
      : {
          status_on_error: settings.statusOnError && { code: Number(settings.statusOnError) },
          with_request_body: body && {
            max_request_bytes: body.maxRequestBytes,
            allow_partial_message: body.allowPartialMessage,
            pack_as_bytes: body.packAsBytes,
          },
        };
  const fields = {
    ...ofLayer,
    ...('headersToUpstreamOnAllow' in settings
      ? overHttp(settings, { uri: `http://${host}`, cluster: name, timeout })
      : { grpc_service: { envoy_grpc: { cluster_name: name, authority: host }, timeout } }),
    failure_mode_allow: settings.failOpen,
    filter_enabled_metadata: {
      filter: rbacNamespace(layer),
      path: [{ key: shadowKey('custom', 'effective_policy_id') }],
      value: { string_match: { prefix: 'ns[' } },
    },
  };
  return [
    ...shadowFilter(layer, 'custom', custom),
    extension('authorizer', `filters.${layer}.ext_authz.v3.ExtAuthz`, fields),
  ];
}

function overHttp(settings: HttpAuthorizer, server: Message): Message {
  const anyOf = (names: readonly string[]): Message | undefined =>
    names.length > 0 ? { patterns: names.map((name) => stringMatcher(glob(name, true))) } : undefined;
  const { includeRequestHeadersInCheck, includeHeadersInCheck, includeAdditionalHeadersInCheck } = settings;
  // Envoy reads these values as formats, in which % starts a command.
  const added = Object.entries(includeAdditionalHeadersInCheck).map(([key, value]) => ({
    key,
    value: value.replaceAll('%', '%%'),
  }));
  return {
    allowed_headers: anyOf(includeRequestHeadersInCheck) ?? anyOf(includeHeadersInCheck),
    http_service: {
      server_uri: server,
      path_prefix: settings.pathPrefix,
      authorization_request: { headers_to_add: added },
      authorization_response: {
        allowed_upstream_headers: anyOf(settings.headersToUpstreamOnAllow),
        allowed_client_headers: anyOf(settings.headersToDownstreamOnDeny),
        allowed_client_headers_on_success: anyOf(settings.headersToDownstreamOnAllow),
      },
    },
  };
}

function inSeconds(duration: string): string {
  const unit = duration.endsWith('ms') ? 0.001 : duration.endsWith('m') ? 60 : 1;
  return `${(Number.parseFloat(duration) * unit).toFixed(3)}s`;
}
