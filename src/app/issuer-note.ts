import type { Authority } from '../ca/authority.js';
import { issuerNoter } from '../ca/issuers/issuer-notes.js';
import type { Cleanup } from '../runtime/cleanup.js';
import { SECOND } from '../runtime/time.js';
import type { Core } from './core.js';

const TOPIC = 'issuer-note';

/** Keeps a note in the store of how long this replica's delegated issuer lasts, for `castellan status`. */
export async function keepIssuerNote(core: Core, authority: Authority, cleanup: Cleanup): Promise<void> {
  const { repeat, problems } = core;
  const note = issuerNoter(core);
  function update(): Promise<void> {
    const { issuer } = authority.view();
    const problem = problems.current().get('issuer');
    return note(issuer?.delegated ? { signsUntil: issuer.notAfter, problem } : undefined);
  }
  await problems.watch(TOPIC, update);
  cleanup.add(() => problems.watch(TOPIC, () => note()));
  cleanup.add(repeat(SECOND, () => problems.watch(TOPIC, update)));
}
