import { UsageError } from '../../runtime/errors.js';

const MIB = 2 ** 20;

export const LIMITS = {
  inputBytes: 256 * MIB,
  /** What the API server accepts in one request. Each item of a List counts by itself. */
  documentBytes: 3 * MIB,
  /** In one file. */
  documents: 500_000,
  depth: 64,
  /** In one document, counting those that other aliases repeat. */
  aliases: 500,
  /** In one document, once its aliases are expanded. */
  values: 500_000,
};

const EXCESSES: Record<keyof typeof LIMITS, string> = {
  inputBytes: `takes the input past ${LIMITS.inputBytes / MIB} MiB; give fewer files`,
  documentBytes: `is a document of over ${LIMITS.documentBytes / MIB} MiB; split it with ---`,
  documents: `has over ${LIMITS.documents} documents; give fewer`,
  depth: `is nested over ${LIMITS.depth} levels deep; flatten it, or leave it out`,
  aliases: `uses over ${LIMITS.aliases} aliases; write the values out`,
  values: `expands to over ${LIMITS.values} values; split it, or leave it out`,
};

export function pastLimit(limit: keyof typeof LIMITS, place: string): UsageError {
  return new UsageError(`${place} ${EXCESSES[limit]}`);
}
