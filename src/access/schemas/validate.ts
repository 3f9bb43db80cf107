import { z } from 'zod';
import { TYPE_MESSAGES } from '../../runtime/type-messages.js';
import { formatPath, isFields, type Path } from '../manifests/manifest.js';
import { nearest } from '../nearest.js';

export interface Issue {
  readonly path: Path;
  readonly message: string;
  readonly unknownField: boolean;
}

function plainMessage(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code === 'invalid_value') return `must be one of ${issue.values.join(', ')}`;
  if (issue.code === 'invalid_type') return issue.input === undefined ? 'is missing' : TYPE_MESSAGES[issue.expected];
  // The schema is at hand only here, so this message carries its fields to `issuesOf`.
  if (issue.code === 'unrecognized_keys' && issue.inst instanceof z.ZodObject)
    return Object.keys(issue.inst.shape).join();
  return undefined;
}

export function validate<T>(schema: z.ZodType<T>, value: unknown): { data?: T; issues: Issue[] } {
  // Passing options makes zod much slower, so only what is wrong is parsed with them.
  const plain = schema.safeParse(value);
  const result = plain.success ? plain : schema.safeParse(value, { error: plainMessage });
  return result.success ? { data: result.data, issues: [] } : { issues: result.error.issues.flatMap(issuesOf) };
}

function issuesOf(issue: z.core.$ZodIssue): Issue[] {
  const path = issue.path.map((step) => (typeof step === 'number' ? step : String(step)));
  if (issue.code !== 'unrecognized_keys')
    return [{ path, message: `${formatPath(path)} ${issue.message}`, unknownField: false }];
  const known = issue.message.split(',');
  return issue.keys.map((key) => {
    const meant = nearest(key, known);
    const hint = meant ? `did you mean ${meant}?` : `the fields here are ${known.join(', ')}`;
    return {
      path: [...path, key],
      message: `${formatPath([...path, key])} is not a field; ${hint}`,
      unknownField: true,
    };
  });
}

/** The API server takes a field whose value is null to be absent. */
export function withoutNulls(value: unknown): unknown {
  if (!hasNull(value)) return value;
  if (Array.isArray(value)) return value.map(withoutNulls);
  if (!isFields(value)) return value;
  const fields = Object.entries(value).filter(([, child]) => child !== null);
  return Object.fromEntries(fields.map(([key, child]) => [key, withoutNulls(child)]));
}

function hasNull(value: unknown): boolean {
  return typeof value === 'object' && (value === null || Object.values(value).some(hasNull));
}
