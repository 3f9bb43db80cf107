import type { Connection } from './connection.js';
import { inRange, oneOf } from './matchers.js';

// Which of a listener's filter chains gets a connection.

function portMatches(predicate, port: number): boolean {
  return oneOf(predicate, {
    anyMatch: () => true,
    notMatch: (inner) => !portMatches(inner, port),
    orMatch: ({ rules }) => rules.some((inner) => portMatches(inner, port)),
    destinationPortRange: ({ start, end }) => start <= port && port < end,
  });
}

/** What the listener's inspectors find out. */
export function inspect({ listenerFilters = [] }, { destination, tls, request }: Connection) {
  const inspects = (kind: string) =>
    listenerFilters.some(
      ({ name, filterDisabled }) =>
        name === `envoy.filters.listener.${kind}_inspector` &&
        !(filterDisabled && portMatches(filterDisabled, destination.port)),
    );
  if (tls && inspects('tls')) return { transport: 'tls', protocols: tls.alpn, sni: tls.sni };
  return { transport: 'raw_buffer', protocols: !tls && request && inspects('http') ? ['http/1.1'] : [] };
}

/** Each criterion keeps the chains that name the connection's value, or else those that name none. Envoy never goes back. */
function byChainMatch(listener, connection: Connection) {
  const { transport, protocols } = inspect(listener, connection);
  const { ip, port } = connection.destination;
  const criteria = {
    destinationPort: [(wanted) => wanted === port],
    prefixRanges: [(wanted) => wanted.some((range) => inRange(range, ip))],
    transportProtocol: [(wanted) => wanted === transport],
    applicationProtocols: protocols.map((protocol) => (wanted) => wanted.includes(protocol)),
  };
  let chains = listener.filterChains ?? [];
  for (const { filterChainMatch = {} } of chains) {
    const strange = Object.keys(filterChainMatch).find((field) => !(field in criteria));
    if (strange) throw new Error(`the oracle cannot match a filter chain by ${strange}`);
  }
  for (const [field, tests] of Object.entries(criteria)) {
    const wantedBy = (chain) => chain.filterChainMatch?.[field];
    const specific = tests.map((test) => chains.filter((chain) => wantedBy(chain) && test(wantedBy(chain))));
    chains = specific.find(({ length }) => length > 0) ?? chains.filter((chain) => !wantedBy(chain));
  }
  return chains[0];
}

/** The name of a chain, by the matcher tree that waypoints use. */
function byMatcher({ matcherTree, onNoMatch }, inputs: Record<string, string | undefined>) {
  if (matcherTree && !(matcherTree.input.name in inputs)) {
    throw new Error(`the oracle cannot match a filter chain by ${matcherTree.input.name}`);
  }
  const input = inputs[matcherTree?.input.name];
  const onMatch =
    matcherTree &&
    oneOf(matcherTree, {
      exactMatchMap: ({ map = {} }) => map[input],
      customMatch: ({ typedConfig: { rangeMatchers = [] } }) =>
        rangeMatchers.find(({ ranges = [] }) => ranges.some((range) => inRange(range, input)))?.onMatch,
    });
  const next = onMatch ?? onNoMatch;
  return (
    next &&
    oneOf(next, { matcher: (inner) => byMatcher(inner, inputs), action: ({ typedConfig }) => typedConfig.value })
  );
}

export function filterChainOf(listener, connection: Connection) {
  if (!listener.filterChainMatcher) return byChainMatch(listener, connection) ?? listener.defaultFilterChain;
  const { ip, port } = connection.destination;
  const protocols = inspect(listener, connection).protocols.map((protocol) => `'${protocol}'`);
  const name = byMatcher(listener.filterChainMatcher, {
    ip,
    port: String(port),
    'application-protocol': protocols.join(),
  });
  return listener.filterChains.find((chain) => chain.name === name) ?? listener.defaultFilterChain;
}
