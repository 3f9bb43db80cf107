import type { Mesh } from '../model/mesh.js';

const HEADER_LISTS = [
  'includeRequestHeadersInCheck',
  'includeHeadersInCheck',
  'headersToDownstreamOnDeny',
  'headersToDownstreamOnAllow',
  'headersToUpstreamOnAllow',
];

/** Why istiod cannot use a CUSTOM policy's provider. It then denies the requests that the policy matches. */
export function providerFault({ config, configSource }: Mesh, name: string | undefined): string | undefined {
  if (!configSource) return undefined;
  const authorizers = config.extensionProviders.filter((each) => each.envoyExtAuthzHttp || each.envoyExtAuthzGrpc);
  const [provider, duplicate] = authorizers.filter((each) => each.name === name);
  const settings = provider?.envoyExtAuthzHttp ?? provider?.envoyExtAuthzGrpc;
  if (!settings)
    return `the mesh config's authorizers are ${authorizers.map((each) => each.name).join(', ') || 'none'}`;

  const { service, port, pathPrefix, statusOnError } = settings;
  if (duplicate) return 'the mesh config has two of that name';
  if (!/^[a-z][a-z0-9-]{0,62}$/.test(name ?? '')) return 'its name is not lower-case letters, digits and hyphens';
  if (!service) return 'it has no service';
  if (!(port >= 1 && port <= 65535)) return 'its port is not from 1 to 65535';
  if (pathPrefix && !pathPrefix.startsWith('/')) return 'its pathPrefix does not start with a slash';
  if (statusOnError && !/^[1-5]\d\d$/.test(statusOnError)) return 'its statusOnError is not an HTTP status';
  const wild = HEADER_LISTS.find((list) => [settings[list]].flat().includes('*'));
  return wild && `its ${wild} has a lone asterisk`;
}
