import { healthChecks, TRIAL } from '../admin/health.js';
import { leapPublisher, requireSoundClock } from '../ca/continuity/clock.js';
import { issuerNotes, problemNotes } from '../ca/replica-notes.js';
import { keepChecking } from '../runtime/health.js';
import { SECOND } from '../runtime/time.js';
import type { Services } from './services.js';

/** Keeps the health checks running. Gives a function that says why this process cannot serve, if that is so. */
export async function startHealth(
  services: Services,
  reasonNow: () => string | undefined,
): Promise<() => string | undefined> {
  const { core, authority, metrics, cleanup, every } = services;
  const { config, problems } = core;
  const notReadyReason = () => reasonNow() ?? problems.current().get(TRIAL);

  async function issuer() {
    const { issuer } = authority.view();
    // An RA's issuer tries its upstream by itself, whenever a request has raised a doubt.
    return issuer?.signers.length && !authority.notReadyReason() ? issuer : 'not tried';
  }
  for (const check of healthChecks(core, { record: () => authority.view().record, issuer })) {
    // The server's own rotation steps end with this check.
    if (check.name === 'rotation' && config.rotation.auto) continue;
    // The issuer has only just passed its trial. A key must be read now, or it could not be written back.
    if (check.name !== TRIAL) await problems.watch(check.name, check.run);
    cleanup.add(keepChecking(check, core));
  }

  const publishLeap = leapPublisher(core);
  every(SECOND / 2, 'clock.leap', async () => {
    if (await publishLeap()) await problems.watch('clock', () => requireSoundClock(core));
  });
  metrics.gauge('castellan_ready', '1 while this process can sign.', () => [[Number(!notReadyReason())]]);
  await keepNotes(services, notReadyReason);
  return notReadyReason;
}

const NOTES = 'issuer-note';

/** Keeps this replica's problems, and how long its delegated issuer lasts, in the store for `castellan status`. */
async function keepNotes(
  { core, authority, cleanup, every }: Services,
  notReadyReason: () => string | undefined,
): Promise<void> {
  const { problems } = core;
  const [noteIssuer, noteProblems] = [issuerNotes.writer(core), problemNotes.writer(core)];
  async function update(): Promise<void> {
    const { issuer } = authority.view();
    const signing = notReadyReason();
    const open = { ...Object.fromEntries(problems.current()), ...(signing && { signing }) };
    await noteIssuer(
      issuer?.delegated ? { signsUntil: issuer.notAfter, problem: problems.current().get('issuer') } : undefined,
    );
    await noteProblems(Object.keys(open).length > 0 ? { problems: open } : undefined);
  }
  await problems.watch(NOTES, update);
  cleanup.add(() => problems.watch(NOTES, () => Promise.all([noteIssuer(), noteProblems()])));
  every(SECOND, NOTES, update);
}
