import type { MachineNote } from '../admin/access/machine-notes.js';
import {
  EnvoyState,
  type GetEnvoyConfigRequest,
  type GetEnvoyConfigResponse,
} from '../generated/castellan/v1/access.js';
import { refusal } from '../protocol/reasons.js';
import { type Clock, SECOND } from '../runtime/time.js';
import type { Authenticated } from '../verifiers/authenticator.js';
import type { CompiledMachine } from './compile.js';

/** What each machine should have, and what those that call this process say that they have. */
export interface Machines {
  publish(compiled: readonly CompiledMachine[]): void;
  /** Only ever a config of the caller's own identity. Throws a `Refusal` until there has been a policy. */
  answer(caller: Authenticated, request: GetEnvoyConfigRequest): GetEnvoyConfigResponse;
  hear(caller: Authenticated, request: GetEnvoyConfigRequest, connection: string): void;
  notes(): MachineNote[];
}

interface Heard {
  readonly id: string;
  readonly workload: string;
  readonly report: Omit<NonNullable<MachineNote['report']>, 'connected'>;
  readonly connection: string;
  readonly at: number;
}

/** An agent calls every 25 seconds. */
const SILENCE = 40 * SECOND;
const MAX_TEXT = 500;

const STATES: Partial<Record<EnvoyState, Heard['report']['envoy']>> = {
  [EnvoyState.ENVOY_STATE_ACCEPTED]: 'accepted',
  [EnvoyState.ENVOY_STATE_REJECTED]: 'rejected',
  [EnvoyState.ENVOY_STATE_UNREACHABLE]: 'unreachable',
};

export function trackMachines(clock: Clock): Machines {
  /** By identity, then by WorkloadEntry. A machine with a `problem` keeps the last `config` that it had here. */
  let byId: Map<string, Map<string, CompiledMachine>> | undefined;
  /** By WorkloadEntry, or by identity for a caller that is none. */
  const heard = new Map<string, Heard>();

  function find(id: string, named: string): Partial<CompiledMachine> {
    const alike = byId?.get(id);
    const [machine, other] = named ? [alike?.get(named)] : (alike?.values() ?? []);
    if (other)
      return {
        problem: `several WorkloadEntries have the identity ${id}; name this machine's in the agent's envoy.workload`,
      };
    return machine ?? { problem: `no WorkloadEntry ${named && `named ${named} `}has the identity ${id}` };
  }

  function reportOf({ report, at }: Heard): MachineNote['report'] {
    return { ...report, connected: Math.abs(clock() - at) < SILENCE };
  }

  return {
    publish(compiled) {
      const next = new Map<string, Map<string, CompiledMachine>>();
      for (const machine of compiled) {
        const { id, workload } = machine;
        const alike = next.get(id) ?? new Map<string, CompiledMachine>();
        alike.set(workload, { ...machine, config: machine.config ?? find(id, workload).config });
        next.set(id, alike);
      }
      byId = next;
    },
    answer({ id }, request) {
      if (!byId) throw refusal('ca_not_ready', 'this replica has no access policy yet; `castellan status` says why');
      const { config, problem: whole = '' } = find(id, request.workload);
      // The caller sends it back, and a request's size is limited.
      const problem = whole.slice(0, MAX_TEXT);
      // What the caller has from another replica may be later than the last that compiled here.
      const send = config && config.version !== request.version && !(problem && request.version);
      return send ? { version: config.version, config: config.json, problem } : { version: '', config: '', problem };
    },
    hear({ id }, request, connection) {
      const workload = request.workload.slice(0, MAX_TEXT);
      const key = find(id, workload).workload ?? id;
      const [version, detail] = [request.version.slice(0, 64), request.detail.slice(0, MAX_TEXT)];
      const [envoy, before] = [STATES[request.state] ?? 'pending', heard.get(key)];
      const same =
        before?.connection === connection && before.report.version === version && before.report.envoy === envoy;
      const report = { version, envoy, detail, since: same ? before.report.since : clock() };
      heard.set(key, { id, workload, report, connection, at: clock() });
    },
    notes() {
      const notes: MachineNote[] = [];
      for (const [key, entry] of heard) {
        const { workload, problem } = find(entry.id, entry.workload);
        if (workload === key) continue;
        if (workload || !reportOf(entry)?.connected) heard.delete(key);
        else notes.push({ id: entry.id, problem, report: reportOf(entry) });
      }
      const compiled = [...(byId?.values() ?? [])].flatMap((alike) => [...alike.values()]);
      for (const { workload, id, config, problem } of compiled) {
        const entry = heard.get(workload);
        const report = entry?.id === id ? reportOf(entry) : undefined;
        notes.push({ workload, id, latest: config?.version, problem: problem?.slice(0, MAX_TEXT), report });
      }
      return notes;
    },
  };
}
