import type { Place } from '../model/mesh.js';
import { ALWAYS, all, any, type Condition, equals, keyOf, NEVER, not } from '../rules/condition.js';

export type Verdict = 'allow' | 'deny' | 'fails' | 'unknown';

export type Stage =
  'route' | 'client' | 'server' | 'naming' | 'identity' | 'custom' | 'token' | 'audit' | 'deny' | 'allow' | 'dry run';

export interface Step {
  readonly stage: Stage;
  readonly text: string;
  readonly place?: Place;
  /** This step refuses the call, or is the rule that admits it. */
  readonly decides?: boolean;
  readonly nearestMiss?: boolean;
}

/** Something that is not modelled, or not given, and could make the verdict anything. */
export interface Doubt {
  readonly text: string;
  readonly place?: Place;
}

export interface Outcome {
  /** The call gets through if this holds. */
  readonly allowedWhen: Condition;
  /** What a token must be for a proxy to believe it. It is kept apart, since it goes without saying in a summary. */
  readonly validToken?: Condition;
  /** Set if there is no connection. */
  readonly fails?: boolean;
  /** Undefined where it depends on something. */
  readonly mtls?: boolean;
  readonly identity?: string;
  readonly steps: readonly Step[];
  readonly doubts: readonly Doubt[];
}

export function verdictOf({ allowedWhen, fails, doubts }: Outcome): Verdict {
  if (doubts.length > 0) return 'unknown';
  if (allowedWhen === NEVER) return fails ? 'fails' : 'deny';
  return allowedWhen === ALWAYS ? 'allow' : 'unknown';
}

export function inDoubt(text: string, place?: Place): Outcome {
  return { allowedWhen: ALWAYS, steps: [], doubts: [{ text, place }] };
}

export function failure(...steps: Step[]): Outcome {
  return { allowedWhen: NEVER, fails: true, mtls: false, steps, doubts: [] };
}

export function after(steps: readonly Step[], outcome: Outcome, doubts: readonly Doubt[] = []): Outcome {
  return { ...outcome, steps: [...steps, ...outcome.steps], doubts: [...doubts, ...outcome.doubts] };
}

/** The outcome of a call that may go in any of several named ways. */
export function eitherOf(ways: readonly (readonly [name: string, outcome: Outcome])[]): Outcome {
  const outcomes = ways.map(([, outcome]) => outcome);
  const first = outcomes[0] as Outcome;
  if (ways.length === 1) return first;
  const agreed = <T>(read: (outcome: Outcome) => T): T | undefined =>
    outcomes.every((outcome) => read(outcome) === read(first)) ? read(first) : undefined;
  const isAlike = agreed(({ allowedWhen }) => keyOf(allowedWhen)) !== undefined;
  const summary = {
    fails: outcomes.every(({ fails }) => fails),
    mtls: agreed(({ mtls }) => mtls),
    identity: agreed(({ identity }) => identity),
    validToken: outcomes.find(({ validToken }) => validToken)?.validToken,
    doubts: outcomes.flatMap(({ doubts }) => doubts),
  };
  if (isAlike && summary.mtls !== undefined) return { ...first, ...summary };
  const perWay = ways.map(([name, { allowedWhen }]) => any([not(equals('route', name)), allowedWhen]));
  return {
    ...summary,
    allowedWhen: isAlike ? first.allowedWhen : all(perWay),
    steps: ways.flatMap(([name, { steps }]): Step[] => [{ stage: 'route', text: `With ${name}:` }, ...steps]),
  };
}
