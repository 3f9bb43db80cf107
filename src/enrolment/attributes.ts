import { z } from 'zod';
import { type Records, recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';

export type Attributes = Readonly<Record<string, string>>;

const MAX_ATTRIBUTES = 16;
const NAME = /^[A-Za-z]\w{0,63}$/;
const VALUE = /^[\w.:-]{1,64}$/;

/** What is wrong with the attributes for a join token, if anything. Each template is stricter about its own values. */
function faultIn(attributes: Attributes): string | undefined {
  const entries = Object.entries(attributes);
  if (entries.length > MAX_ATTRIBUTES) return `a token has at most ${MAX_ATTRIBUTES} attributes`;
  for (const [name, value] of entries) {
    if (!NAME.test(name)) return "an attribute's name is a letter, then up to 63 letters, digits and _";
    // A backup takes any stored `{ store, reference }` for a CA key.
    if (name === 'reference') return 'the attribute name reference is reserved; choose another';
    if (!VALUE.test(value)) return `the value of ${name} must be 1 to 64 letters, digits and . : _ -`;
  }
  return undefined;
}

export const tokenAttributes = z.record(z.string(), z.string()).superRefine((attributes, context) => {
  const message = faultIn(attributes);
  if (message) context.addIssue({ code: 'custom', message });
});

/** `earlier`, and one more that is written as `NAME=VALUE`. */
export function withAttribute(earlier: Attributes | undefined, text: string): Attributes {
  const [, name, value] = /^([^=]*)=(.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined) throw new Error('write an attribute as NAME=VALUE');
  const attributes = { ...earlier, [name]: value };
  const fault = faultIn(attributes) ?? (Object.hasOwn(earlier ?? {}, name) ? `${name} is given twice` : undefined);
  if (fault) throw new Error(fault);
  return attributes;
}

const stored = z.strictObject({ attributes: z.record(z.string(), z.string()), expiresAt: z.number() });

/** The record has the name of its join token. A machine that the token enrols keeps a copy in its enrolment. */
export function attributeRecords(store: Store): Records<z.output<typeof stored>> {
  return recordsOf(store, 'token-attributes', stored);
}
