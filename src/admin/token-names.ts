import type { Attributes } from '../enrolment/attributes.js';
import { namesOf, placeholdersOf } from '../issuance/names.js';
import { ruleFor } from '../issuance/rules.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { explain, UsageError } from '../runtime/errors.js';
import type { AdminSettings } from './context.js';

/** Throws unless policy can make the names of a machine with this ID and these attributes. Gives notes for the admin. */
export function checkTokenNames({ policy, server }: AdminSettings, id: SpiffeId, attributes: Attributes): string[] {
  const rule = ruleFor(policy, id);
  const used = rule ? placeholdersOf(rule) : new Set<string>();
  const given = Object.keys(attributes);
  if (rule) {
    const whose = `the policy rule for ${rule.id.text}`;
    const taken = given.find((name) => rule.id.names.includes(name));
    if (taken) throw new UsageError(`${whose} takes ${taken} from the ID; leave out that attribute`);
    const missing = [...used].filter((name) => !rule.id.names.includes(name) && !given.includes(name));
    if (missing.length > 0) {
      const flags = missing.map((name) => `--attribute ${name}=VALUE`).join(' ');
      throw new UsageError(`${whose} needs ${missing.join(', ')}; add ${flags}, or correct the rule`);
    }
    try {
      namesOf(rule, { ...attributes, ...rule.id.match(id) }, server.names);
    } catch (error) {
      throw new UsageError(`${whose} would refuse ${id}: ${explain(error)}`);
    }
  }
  return given.filter((name) => !used.has(name)).map((name) => `policy does not use the attribute ${name} for ${id}`);
}
