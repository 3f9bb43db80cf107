import type { Config } from '../config/schema.js';
import { placeholdersOf } from '../issuance/names.js';
import { mayGiveAttribute } from '../verifiers/registry.js';

/**
 * Names each placeholder that no new caller can fill. It is no error in the settings: a machine that enrolled earlier
 * may have the attribute, and so may a caller of a library user's own verifier.
 */
export function policyWarnings({ policy, verifiers }: Pick<Config, 'policy' | 'verifiers'>): string[] {
  return policy.flatMap((rule) =>
    [...placeholdersOf(rule)]
      .filter((name) => !rule.id.names.includes(name) && !verifiers.some(({ type }) => mayGiveAttribute(type, name)))
      .map((name) => `{${name}} is not a segment of ${rule.id.text}, and no verifier gives it; correct that rule`),
  );
}
