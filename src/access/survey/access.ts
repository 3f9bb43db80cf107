import { describe } from '../evaluate/describe.js';
import { type Outcome, type Verdict, verdictOf } from '../evaluate/outcome.js';
import { settle } from '../evaluate/satisfy.js';
import { matchesIn } from '../rules/condition.js';

/** What a caller can do with a port, over all the requests that it might send. */
export interface Access {
  /** `conditional` means that some requests get through and others do not. */
  readonly verdict: Verdict | 'conditional';
  /** Null where no call gets through, or where that is not known. */
  readonly mtls: boolean | null;
  /** Which requests get through, or why that is unknown. */
  readonly when?: string;
}

export function accessOf(outcome: Outcome): Access {
  const { doubts, mtls = null } = outcome;
  const allowedWhen = settle(outcome.allowedWhen);
  const verdict = verdictOf({ ...outcome, allowedWhen });
  if (verdict !== 'unknown') return { verdict, mtls: verdict === 'allow' ? mtls : null };
  if (doubts[0]) return { verdict, mtls, when: doubts[0].text };
  const isUpToOthers = matchesIn(allowedWhen).some(({ attribute }) =>
    /^(provider|route|experimental|destination)/.test(attribute),
  );
  return { verdict: isUpToOthers ? 'unknown' : 'conditional', mtls, when: describe(allowedWhen) };
}
