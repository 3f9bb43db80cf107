import { z } from 'zod';
import { MARKER_KIND } from '../../store/bookkeeping.js';
import { recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';

/**
 * `in-use` tells a store that has lost its CA record from one whose first start crashed before writing it.
 * `start-over` is an operator's confirmation that the next CA may be set up whatever witnesses there are.
 */
const marker = z.strictObject({ state: z.enum(['in-use', 'start-over']) });
type State = z.output<typeof marker>['state'];

const NAME = 'state';

export async function readMarker(store: Store): Promise<State | undefined> {
  return (await recordsOf(store, MARKER_KIND, marker).get(NAME))?.value.state;
}

export async function setMarker(store: Store, state: State): Promise<void> {
  await recordsOf(store, MARKER_KIND, marker).update(NAME, (current) =>
    current?.state === state ? current : { state },
  );
}
