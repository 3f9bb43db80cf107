/** Input that is malformed, or that is well-formed but not acceptable. The message never quotes a key. */
export class PkiError extends Error {
  override readonly name = 'PkiError';
}
