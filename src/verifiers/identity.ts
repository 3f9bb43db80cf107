import type { z } from 'zod';
import { isPathSegment, parseSpiffeId, type SpiffeId, trustDomainOf } from '../pki/spiffe-id.js';
import { refusal } from '../protocol/reasons.js';
import { parseTemplate, type Template } from '../protocol/template.js';
import { explain, type Refusal, UsageError } from '../runtime/errors.js';
import { parsed } from '../runtime/settings.js';

/** The subject of a Kubernetes service account's token. */
export const SERVICE_ACCOUNT = /^system:serviceaccount:(?<namespace>[^:]+):(?<serviceAccount>[^:]+)$/;

const parseIdTemplate = (text: string): Template => parseTemplate(text, '/', parseSpiffeId);

/** A verifier's `id` setting. With `known`, it may name only those attributes. */
export function idTemplate(known?: readonly string[]): z.ZodType<Template, string> {
  return parsed((text) => {
    const template = parseIdTemplate(text);
    const unknown = known && template.names.find((name) => !known.includes(name));
    if (unknown) throw new Error(`there is no attribute {${unknown}}; use ${known.join(', ')}`);
    return template;
  });
}

/** Makes IDs from verified attributes. No value can add a segment, and the trust domain is never a placeholder. */
export function identityFrom(
  configured: Template | undefined,
  trustDomain: string,
  defaultPath: string,
): (attributes: Readonly<Record<string, string>>) => SpiffeId {
  const prefix = `spiffe://${trustDomain}/`;
  const template = configured ?? parseIdTemplate(prefix + defaultPath);
  if (!template.text.startsWith(prefix)) {
    throw new UsageError(`the verifier's id ${template.text} must begin with ${prefix}; correct it or trustDomain`);
  }
  return (attributes) => {
    try {
      return parseSpiffeId(template.fill(attributes, isPathSegment));
    } catch (cause) {
      throw refusal('identity_invalid', 'no SPIFFE ID can be made from this credential', { cause });
    }
  };
}

/** Throws a `Refusal` unless `text` is a SPIFFE ID of ours. A custom verifier may have given anything. */
export function idInTrustDomain(text: string, trustDomain: string): SpiffeId {
  let id: SpiffeId;
  try {
    id = parseSpiffeId(text);
  } catch (error) {
    throw refusal('identity_invalid', 'the identity is not a valid SPIFFE ID', { cause: explain(error) });
  }
  if (trustDomainOf(id) === trustDomain) return id;
  throw refusal('foreign_trust_domain', `the identity is outside trust domain ${trustDomain}`);
}

/** For a valid credential that the verifier's allowlist does not cover. */
export function notAllowed(who: string): Refusal {
  return refusal('not_allowed', `${who} is not allowed here`);
}
