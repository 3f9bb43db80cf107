import type { Problems } from '../../runtime/problems.js';
import { HOUR } from '../../runtime/time.js';

/** What can be lost, and so the second half of a problem's topic. */
export type LostState = 'record' | 'key' | 'revocations' | 'store' | 'ledger';

export const FORK_TOPIC = 'continuity.fork';
export const RUNBOOK = 'see the runbook "The CA\'s state is lost"';

/** Long enough for any alert to fire, though the damage may have been repaired between two scrapes. */
const RAISED_FOR = HOUR;

export function reportLoss(problems: Problems, lost: LostState, what: string): void {
  problems.reportFor(RAISED_FOR, `continuity.${lost}`, `${what}; ${RUNBOOK}`);
}
