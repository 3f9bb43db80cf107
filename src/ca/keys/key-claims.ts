import { z } from 'zod';
import type { Claims } from '../../../keystores/create-once.js';
import { type Clock, MINUTE } from '../../runtime/time.js';
import { codecOf, recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';
import { KEY_NAMES_KIND } from './key-names.js';

/** AWS gives five minutes as the longest that a change takes to spread. */
const RECENT = 10 * MINUTE;

const claimSchema = z.strictObject({ reference: z.string(), claimedAt: z.number() });

/** The claims on names in key stores of one type. They are kept in the store, which has the compare-and-swap. */
export function keyClaims({ store, clock }: { store: Store; clock: Clock }, type: string): Claims {
  const records = recordsOf(store, KEY_NAMES_KIND, claimSchema);
  return {
    async get(name) {
      const claim = (await records.get(`${type}/${name}`))?.value;
      return claim && { reference: claim.reference, recent: clock() < claim.claimedAt + RECENT };
    },
    async ageOf(reference) {
      const { decode } = codecOf(KEY_NAMES_KIND, claimSchema);
      const stored = (await store.list(KEY_NAMES_KIND)).filter(({ name }) => name.startsWith(`${type}/`));
      const claim = stored.map(({ name, value }) => decode(name, value)).find((held) => held.reference === reference);
      return claim && Math.abs(clock() - claim.claimedAt);
    },
    async claim(name, reference, replacing) {
      const { value } = await records.update(`${type}/${name}`, (held) =>
        held && held.reference !== replacing ? held : { reference, claimedAt: clock() },
      );
      return value.reference;
    },
  };
}
