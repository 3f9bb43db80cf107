import { unescape as percentDecode } from 'node:querystring';
import { UsageError } from '../runtime/errors.js';

/** An HTTP proxy that takes CONNECT. */
export interface HttpProxy {
  /** `HOST:PORT`, which is safe to show. */
  readonly address: string;
  readonly authorization?: string;
}

const PROXY_VARIABLES = ['HTTPS_PROXY', 'HTTP_PROXY', 'ALL_PROXY', 'GRPC_PROXY'].flatMap((name) => [
  name,
  name.toLowerCase(),
]);

/** Reads `[http://][USER:PASSWORD@]HOST[:PORT]`. An error never quotes the text, which may hold a password. */
export function parseProxy(text: string): HttpProxy {
  const full = text.includes('://') ? text : `http://${text.trim()}`;
  const url = URL.canParse(full) ? new URL(full) : undefined;
  // With a bare /, ? or # in the password, the user's name would pass for the host.
  if (url?.protocol !== 'http:' || url.pathname !== '/' || /[?#]/.test(full)) {
    throw new UsageError(
      'the proxy must be http://[USER:PASSWORD@]HOST:PORT, with any /, ? or # in the password percent-encoded',
    );
  }
  const { hostname, port, username, password } = url;
  const basic = Buffer.from(percentDecode(`${username}:${password}`)).toString('base64');
  return { address: `${hostname}:${port || 80}`, authorization: username || password ? `Basic ${basic}` : undefined };
}

/** The name of a variable by which other programs would go through a proxy, if one is set. */
export function proxyVariable(): string | undefined {
  return PROXY_VARIABLES.find((name) => process.env[name]);
}
