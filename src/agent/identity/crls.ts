import { join } from 'node:path';
import { watchCrls } from '../../client/crls.js';
import type { Svid } from '../../client/svid.js';
import { type Crl, readCrls } from '../../pki/crl.js';
import { backoff } from '../../runtime/backoff.js';
import type { Stop } from '../../runtime/repeat.js';
import { TICK } from '../../runtime/schedule.js';
import { MINUTE, SECOND } from '../../runtime/time.js';
import type { AgentContext } from '../context.js';
import { PRIVATE } from '../permissions.js';
import type { Material, SdsSecret } from '../xds/secrets.js';
import type { Enrolment } from './enrolment.js';
import type { Feed } from './feed.js';
import { readIfThere, replaceFile } from './files.js';

/** Istio's name for it. */
const FILE = 'ca-crl.pem';
const READABLE = { ...PRIVATE, mode: 0o644 };
const LONGEST_RETRY = 10 * SECOND;
/** How often a CA that has no CRLs is asked. */
const IDLE = MINUTE;

export interface CrlParts {
  readonly enrolment: Enrolment;
  readonly directory: string;
  readonly identity: Feed<Svid>;
  readonly crls: Feed<readonly Crl[]>;
}

/** Follows the CA's CRLs, and keeps them in a file, which also serves for a start while the CA is down. */
export async function followCrls(parts: CrlParts, context: AgentContext): Promise<Stop> {
  const { enrolment, directory, identity, crls } = parts;
  const { clock, repeat, log, problems, signal } = context;
  let published = '';
  let saved: string | undefined;
  let failures = 0;
  let pause = { since: 0, length: 0 };
  let watching: Promise<void> | undefined;

  const parse = (pem: string): Crl[] => (pem.trim() === '' ? [] : readCrls(pem));

  /** The file comes first, for the reload command. If the disk is full, the sockets get the CRLs all the same. */
  async function receive(pem: string): Promise<void> {
    const changed = pem === published ? undefined : parse(pem);
    await problems.watch('crl-file', async () => {
      if (pem !== saved) await replaceFile(directory, { name: FILE, content: pem, permissions: READABLE });
      saved = pem;
    });
    failures = 0;
    problems.clear('crl');
    if (!changed) return;
    published = pem;
    crls.set(changed);
    log.info({ crls: changed.length }, 'the CRLs changed');
  }

  /** Gives how long to pause before the next. */
  async function watch(held: Svid): Promise<number> {
    try {
      await enrolment.call(held, (connection) => watchCrls(connection, receive));
      return IDLE * (1 - Math.random() / 5);
    } catch (cause) {
      // One failure is how every restart of the CA ends a call. With no CRLs, renewal tells of a CA that is down.
      if (++failures > 1 && published && !signal.aborted)
        problems.report('crl', new Error('the CRLs may be out of date', { cause }));
      return backoff(failures, SECOND / 2, published ? LONGEST_RETRY : IDLE);
    }
  }

  await problems.watch('crl-file', async () => {
    const pem = (await readIfThere(join(directory, FILE)))?.toString() ?? '';
    if (pem) crls.set(parse(pem));
    [published, saved] = [pem, pem];
  });

  // A watch lasts as long as its connection, so it runs beside the loop.
  const stop = repeat(TICK, async () => {
    const held = identity.get();
    const elapsed = clock() - pause.since;
    if (!held || watching || (elapsed >= 0 && elapsed < pause.length)) return;
    watching = watch(held).then((length) => {
      pause = { since: clock(), length };
      watching = undefined;
    });
  });
  return async () => {
    await stop();
    await watching;
  };
}

/** The SVID with the CRLs: the same object until either changes. */
export function withCrls(identity: Feed<Svid>, crls: Feed<readonly Crl[]>): SdsSecret['feed'] {
  let last: { svid: Svid; held?: readonly Crl[]; material: Material } | undefined;
  return {
    get() {
      const [svid, held] = [identity.get(), crls.get()];
      if (svid && (svid !== last?.svid || held !== last.held))
        last = { svid, held, material: { ...svid, crls: held?.map(({ pem }) => pem).join('') } };
      return last?.material;
    },
    watch(listener) {
      const watches = [identity.watch(listener), crls.watch(listener)];
      return () => {
        for (const unwatch of watches) unwatch();
      };
    },
  };
}
