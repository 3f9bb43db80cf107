import { isFields } from '../manifests/manifest.js';
import type { Mesh, Workload } from '../model/mesh.js';
import { isMachine } from '../model/selection.js';
import type { Chain } from '../rules/chain.js';
import type { Attribute } from '../rules/condition.js';
import type { JwtRule } from '../schemas/authentication.js';
import { normalizePath } from './path.js';
import type { Facts } from './reduce.js';

export type Claims = Readonly<Record<string, unknown>>;

/** What is known of a call. What is left out is not known, and a verdict that turns on it is unknown. */
export interface Request {
  /** For a port whose protocol is sniffed. A method, path, header or claim implies HTTP. */
  readonly protocol?: 'http' | 'tcp';
  readonly method?: string;
  readonly path?: string;
  /** Names are in lower case. */
  readonly headers?: Readonly<Record<string, string>>;
  /** The request has no headers but those given. */
  readonly onlyHeaders?: boolean;
  /** All the claims of a token that is correctly signed and has not expired, or null for no token. */
  readonly claims?: Claims | null;
  readonly sourceIp?: string;
  readonly remoteIp?: string;
  readonly sni?: string;
}

/** A connection as the proxy at its end sees it. */
export interface Connection {
  readonly client: Workload;
  readonly server: Workload;
  readonly port: number;
  readonly identity?: string;
  /** Undefined if the application may send one of its own. */
  readonly sni?: string;
  readonly destinations: readonly string[];
  /** It came through HBONE. */
  readonly tunnelled: boolean;
}

const known = (value: string | undefined): string[] | undefined => (value === undefined ? undefined : [value]);
const onlyOne = (values: readonly string[]): string | undefined => (values.length === 1 ? values[0] : undefined);

export function factsOf(mesh: Mesh, chain: Chain, connection: Connection, request: Request): Facts {
  const { identity, client, server } = connection;
  const { headers = {} } = request;
  const sourceIp = request.sourceIp ?? onlyOne(client.addresses);
  // Envoy unwraps HBONE onto an internal listener, whose socket has neither a peer address nor an SNI.
  const isInternal = connection.tunnelled && chain.enforcer !== 'ztunnel';
  const header = (name: string): string[] | undefined =>
    Object.hasOwn(headers, name) ? known(headers[name]) : request.onlyHeaders ? [] : undefined;

  function remoteIp(): string | undefined {
    const [forwarded] = header('x-forwarded-for') ?? [];
    // How many hops a gateway trusts, and whether it takes the PROXY protocol, is not modelled.
    if (server.dataplane === 'gateway') return undefined;
    if (chain.enforcer === 'tcp' || header('x-forwarded-for')?.length === 0) return sourceIp;
    return forwarded?.split(',').at(-1)?.trim();
  }

  return (attribute) => {
    switch (attribute) {
      case 'source.principal':
        return identity ? [identity] : [];
      case 'source.namespace':
        return identity ? [client.namespace] : [];
      case 'source.ip':
        return isInternal ? [] : known(sourceIp);
      case 'remote.ip':
        return known(isMachine(mesh, server) ? sourceIp : (request.remoteIp ?? remoteIp()));
      case 'destination.ip':
        return known(onlyOne(connection.destinations));
      case 'destination.port':
        return [String(connection.port)];
      case 'connection.sni':
        return isInternal ? [] : known(request.sni ?? connection.sni);
      case 'request.host':
        return known(headers.host ?? headers[':authority']);
      case 'request.method':
        return known(request.method);
      case 'request.path':
        return known(request.path && normalizePath(request.path, mesh.config.pathNormalization.normalization));
      case 'request.headers[:path]':
        return known(request.path);
    }
    if (attribute.startsWith('request.headers')) return header(namesIn(attribute)[0] ?? '');
    return isClaim(attribute) ? claimValues(chain, request, namesIn(attribute)) : undefined;
  };
}

export const isClaim = (attribute: Attribute): boolean => attribute.startsWith('request.auth.claims');

/** The names in brackets. */
export function namesIn(attribute: Attribute): string[] {
  return attribute.slice(attribute.indexOf('[') + 1, -1).split('][');
}

function claimValues({ jwt }: Chain, request: Request, names: readonly string[]): string[] | undefined {
  const { claims, method, headers } = request;
  const rules = jwt.flatMap(({ rules }) => rules);
  const isPreflight = method === 'OPTIONS' && headers?.origin && headers['access-control-request-method'];
  // Only a token that the proxy has verified has claims.
  if (rules.length === 0 || isPreflight) return [];
  if (claims === null) return rules.some((rule) => carriesToken(request, rule)) ? undefined : [];
  if (claims === undefined || (claims.iss === undefined && names[0] === 'iss')) return undefined;

  const value = names.reduce<unknown>((parent, name) => (isFields(parent) ? parent[name] : undefined), claims);
  const own = rules.filter(({ issuer }) => !issuer || issuer === claims.iss);
  const spaceDelimited = ['scope', 'permission', ...own.flatMap(({ spaceDelimitedClaims }) => spaceDelimitedClaims)];
  if (typeof value === 'string') return spaceDelimited.includes(names.join('.')) ? value.split(' ') : [value];
  // Numbers and booleans never match.
  return Array.isArray(value) ? value.filter((member) => typeof member === 'string') : [];
}

/** Whether the request has something where a rule looks for a token, although we are not told its claims. */
function carriesToken(
  { headers = {}, path = '' }: Request,
  { fromHeaders, fromParams, fromCookies }: JwtRule,
): boolean {
  const isDefault = fromHeaders.length + fromParams.length + fromCookies.length === 0;
  const query = new URLSearchParams(path.split('?')[1]);
  return (
    (isDefault ? [{ name: 'authorization', prefix: 'Bearer ' }] : fromHeaders).some(({ name, prefix = '' }) =>
      headers[name.toLowerCase()]?.startsWith(prefix),
    ) ||
    (isDefault ? ['access_token'] : fromParams).some((name) => query.has(name)) ||
    fromCookies.some((name) => headers.cookie?.includes(`${name}=`))
  );
}
