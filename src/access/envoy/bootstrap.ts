import { createHash } from 'node:crypto';
import { join } from 'node:path';
import {
  cluster,
  type EnvoyConfig,
  httpOptions,
  type Message,
  POLICY_SLOT,
  SDS_CLUSTER,
  typed,
  typeUrl,
} from './config.js';

export interface BootstrapOptions {
  /** What Envoy calls itself in the agent's log. */
  readonly node: string;
  readonly sdsSocket: string;
}

const FILTER_CHAIN = 'filters.http.filter_chain.v3.FilterChainConfig';

/** For `envoy -c`, with everything in it. */
export function staticBootstrap(config: EnvoyConfig, options: BootstrapOptions): Message {
  return bootstrap(options, withPolicy(config.listeners, config.httpFilters), config.clusters);
}

/** For an Envoy that follows `watchedFiles`. They must be there when it starts. */
export function watchingBootstrap(options: BootstrapOptions & { readonly directory: string }): Message {
  const { directory } = options;
  return {
    ...bootstrap(options, [], []),
    dynamic_resources: { cds_config: watched(directory, 'cds.json'), lds_config: watched(directory, 'lds.json') },
  };
}

/**
 * Each is to be replaced by rename, in this order. The HTTP policy is one filter of its own, so that Envoy changes all of
 * it at once, and for open connections too.
 */
export function watchedFiles(config: EnvoyConfig, directory: string): [name: string, text: string][] {
  const discovery = {
    config_source: watched(directory, 'policy.json'),
    type_urls: [typeUrl(`extensions.${FILTER_CHAIN}`)],
  };
  const listeners = withPolicy(config.listeners, [{ ...POLICY_SLOT, config_discovery: discovery }]);
  const filters = typed(FILTER_CHAIN, { default_filter_chain: { filters: config.httpFilters } });
  return [
    ['cds.json', response('config.cluster.v3.Cluster', config.clusters)],
    ['policy.json', response('config.core.v3.TypedExtensionConfig', [{ ...POLICY_SLOT, typed_config: filters }])],
    ['lds.json', response('config.listener.v3.Listener', listeners)],
  ];
}

function bootstrap(options: BootstrapOptions, listeners: readonly Message[], clusters: readonly Message[]): Message {
  const agent = { endpoint: { address: { pipe: { path: options.sdsSocket } } } };
  // Envoy's default is too small for a long namespace and account. This is Istio's.
  const settings = { 're2.max_program_size.error_level': 32768 };
  return {
    node: { id: options.node, cluster: 'castellan' },
    layered_runtime: { layers: [{ name: 'castellan', static_layer: settings }] },
    static_resources: { listeners, clusters: [cluster(SDS_CLUSTER, [agent], httpOptions('http2')), ...clusters] },
  };
}

function watched(directory: string, name: string): Message {
  return { path_config_source: { path: join(directory, name) } };
}

function withPolicy(listeners: readonly Message[], filters: readonly Message[]): Message[] {
  return JSON.parse(JSON.stringify(listeners), (key, value) =>
    key === 'http_filters'
      ? value.flatMap((each: Message) => (each.name === POLICY_SLOT.name ? filters : each))
      : value,
  );
}

function response(type: string, messages: readonly Message[]): string {
  const resources = messages.map((message) => ({ '@type': typeUrl(type), ...message }));
  const version = createHash('sha256').update(JSON.stringify(resources)).digest('hex').slice(0, 16);
  return `${JSON.stringify({ version_info: version, resources })}\n`;
}
