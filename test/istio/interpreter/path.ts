/** A request's path after an HTTP connection manager has normalised it, in Envoy's order. */
export function normalizedPath({ pathWithEscapedSlashesAction, normalizePath, mergeSlashes }, target: string) {
  let [path, ...query] = target.split('?');
  if (pathWithEscapedSlashesAction === 'UNESCAPE_AND_FORWARD') path = path.replace(/%2f|%5c/gi, decodeURIComponent);
  if (normalizePath) {
    const unreserved = (escaped: string) => /^[\w.~-]$/.exec(decodeURIComponent(escaped))?.[0] ?? escaped;
    // Envoy uses a browser's URL code too: it resolves dot segments and turns backslashes round.
    path = new URL(`http://host${path.replace(/%[0-7][\da-f]/gi, unreserved)}`).pathname;
  }
  if (mergeSlashes) path = path.replace(/\/+/g, '/');
  return [path, ...query].join('?');
}
