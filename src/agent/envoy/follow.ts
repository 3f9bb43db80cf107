import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { ClientSettings } from '../../client/client.js';
import { envoyConfigClient, NotDistributing } from '../../client/envoy-config.js';
import { clientIdentityOf, type Svid } from '../../client/svid.js';
import { EnvoyState, type GetEnvoyConfigResponse } from '../../generated/castellan/v1/access.js';
import { backoff } from '../../runtime/backoff.js';
import type { Stop } from '../../runtime/repeat.js';
import { TICK } from '../../runtime/schedule.js';
import { SECOND } from '../../runtime/time.js';
import type { AgentContext } from '../context.js';
import type { Enrolment } from '../identity/enrolment.js';
import { isPermanent } from '../identity/failover.js';
import type { Feed } from '../identity/feed.js';
import { PENDING, type Verdict } from './admin.js';
import type { EnvoyDirectory, Installed } from './directory.js';

/** Short, since a change is due within seconds of the CA's return. */
const LONGEST_RETRY = 4 * SECOND;
const AFTER_REFUSAL = 20 * SECOND;
const ASK_ENVOY = SECOND;

export interface EnvoyParts {
  readonly enrolment: Pick<Enrolment, 'call'>;
  readonly identity: Feed<Svid>;
  readonly directory: EnvoyDirectory;
  readonly workload?: string;
  askEnvoy(installed: Installed): Promise<Verdict>;
}

/** Keeps this machine's config as the CA has it, and tells the CA what Envoy has made of it. */
export function followEnvoyConfig(parts: EnvoyParts, context: AgentContext): Stop {
  const { enrolment, identity, directory, workload = '', askEnvoy } = parts;
  const { clock, repeat, log, problems, signal } = context;
  let verdict = PENDING;
  /** Ends the call under way, since there is something new to tell the CA. */
  let interrupt = new AbortController();
  let doubted: Installed | undefined;
  let failures = 0;
  let pause = { since: 0, length: 0 };
  let watching: Promise<void> | undefined;

  async function receive({ version, config, problem }: GetEnvoyConfigResponse): Promise<void> {
    if (version) {
      await directory.install(version, config);
      verdict = PENDING;
      problems.clear('envoy-files');
      log.info({ version }, "wrote Envoy's config");
    }
    failures = 0;
    if (problem) problems.report('envoy-config', `the CA has no new config for this machine: ${problem}`);
    else problems.clear('envoy-config');
  }

  /** Ends at a renewal, since a connection goes on presenting the certificate that it began with. */
  async function poll(held: Svid, connection: ClientSettings): Promise<void> {
    const own = clientIdentityOf(held);
    const client = envoyConfigClient({ ...connection, identity: own });
    let last: GetEnvoyConfigResponse | undefined;
    try {
      while (identity.get() === held && !signal.aborted) {
        interrupt = new AbortController();
        const version = directory.installed()?.version ?? '';
        const request = { workload, version, ...verdict, problem: last?.problem ?? '', wait: last !== undefined };
        const reply = await client.get(request, interrupt.signal).catch((error: unknown) => {
          if (!interrupt.signal.aborted) throw error;
        });
        if (!reply) continue;
        await receive(reply);
        last = reply;
        // Waits for Envoy's verdict, so that one call reports both, and the CA can serve other machines meanwhile.
        if (reply.version) await sleep(ASK_ENVOY, undefined, { signal: interrupt.signal }).catch(() => {});
      }
    } finally {
      client.close();
    }
  }

  /** Gives how long to pause before the next. */
  async function watch(held: Svid): Promise<number> {
    try {
      await enrolment.call(held, (connection) => poll(held, connection));
      return 0;
    } catch (cause) {
      const refused = isPermanent(cause) || cause instanceof NotDistributing;
      // One failure is how every restart of the CA ends a call.
      if ((++failures > 1 || refused) && !signal.aborted) {
        const outcome = directory.installed() ? 'Envoy keeps its last config' : 'Envoy has no config yet';
        problems.report('envoy-config', new Error(outcome, { cause }));
      }
      return backoff(failures, SECOND / 2, refused ? AFTER_REFUSAL : LONGEST_RETRY);
    }
  }

  const stopAsking = repeat(ASK_ENVOY, async () => {
    const installed = directory.installed();
    const next = installed && (await askEnvoy(installed));
    if (!next || installed !== directory.installed() || isDeepStrictEqual(next, verdict)) return;
    const rejected = next.state === EnvoyState.ENVOY_STATE_REJECTED;
    // Envoy may not have read the files yet, and be telling of earlier ones.
    if (rejected && doubted !== installed) {
      doubted = installed;
      return;
    }
    verdict = next;
    if (rejected) problems.report('envoy', `Envoy rejected ${next.detail}`);
    else problems.clear('envoy');
    interrupt.abort();
  });
  // A watch lasts as long as its connection, so it runs beside the loop.
  const stopWatching = repeat(TICK, async () => {
    const [held, elapsed] = [identity.get(), clock() - pause.since];
    if (!held || watching || (elapsed >= 0 && elapsed < pause.length)) return;
    watching = watch(held).then((length) => {
      pause = { since: clock(), length };
      watching = undefined;
    });
  });
  const unwatch = identity.watch(() => {
    pause = { since: 0, length: 0 };
    interrupt.abort();
  });
  signal.addEventListener('abort', () => interrupt.abort());

  return async () => {
    unwatch();
    await Promise.all([stopAsking(), stopWatching()]);
    await watching;
  };
}
