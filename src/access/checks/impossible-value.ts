import { callMeantBy } from '../survey/calls.js';
import { allValues } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';
import { SCHEME } from './spiffe-prefix.js';

/** For each key, the forms of value that no call can have, and what to write instead. */
const FAULTS: Record<string, readonly [form: RegExp, why: string, remedy: string][]> = {
  'request.method': [
    [/[\s,]/, 'a method is one word', 'List each method by itself.'],
    [/[a-z]/, 'methods are compared in upper case', 'Write it in upper case.'],
  ],
  'request.path': [
    [/^[^/*]/, 'every path starts with a slash', 'Start it with a slash. Regular expressions are not supported.'],
    [/[?#]/, 'paths are compared without their query', 'Leave the query out.'],
    [/[^!-~]/, 'a path has no spaces, and nothing but ASCII', 'Percent-encode it, as clients do.'],
  ],
  'request.host': [
    [/[/\s,]/, 'a Host header is only a name and a port', 'Write one host, without a scheme or a path.'],
  ],
  'source.principal': [
    [
      /^[^/*]*$|^\/|^ns\/|[\s,]/,
      'a principal has a trust domain and a path',
      'Write TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT, or use `serviceAccounts`.',
    ],
  ],
  'source.namespace': [
    [/^[^*]*[/\sA-Z,][^*]*$/, 'no namespace has such a name', "Write one namespace's name, in lower case."],
  ],
  'request.auth.principal': [
    [/^[^/*]*$/, 'a request principal is ISSUER/SUBJECT', 'Write ISSUER/SUBJECT, or ISSUER/* for any subject.'],
  ],
};

export const impossibleValue: Check = {
  code: 'impossible-value',
  title: 'A value is one that no call can have',
  *run(mesh) {
    for (const written of allValues(mesh, ({ key }) => key in FAULTS)) {
      const { policy, rule, term, value } = written;
      const [, why, remedy] = FAULTS[term.key]?.find(([form]) => form.test(value.slice(0, 1000))) ?? [];
      if (!why || !remedy || SCHEME.test(value)) continue;
      yield {
        severity: 'error',
        place: placeOf(written),
        message: `${term.field} in ${policy.resource.id} has "${value}", which never matches: ${why}`,
        remedy,
        call: () => callMeantBy(mesh, policy, rule, term),
      };
    }
  },
};
