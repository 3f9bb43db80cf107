import { stringify } from 'yaml';
import type { Finding } from '../check.js';
import { some } from '../checks/check.js';
import type { ConversionResult } from '../convert.js';
import type { Change, Difference } from '../diff.js';
import type { Explanation, Reason } from '../explain.js';
import { formatLocation } from '../location.js';
import type { Matrix } from '../matrix.js';
import type { Mesh } from '../model/mesh.js';
import type { Access } from '../survey/access.js';
import { flagsOf } from './flags.js';

const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;
const withPlace = ({ text, file, line }: Reason): string =>
  file ? `${text} (${formatLocation({ file, line })})` : text;

const VERDICTS = {
  allow: 'the call gets through',
  deny: 'policy refuses the call',
  fails: 'there is no connection',
  unknown: 'the input does not settle it',
};

export function explanationLines({ verdict, mtls, reasons, assumptions }: Explanation): string[] {
  const transport = verdict === 'fails' || mtls === null ? '' : mtls ? ', over mTLS' : ', without mTLS';
  return [
    `${verdict}: ${VERDICTS[verdict]}${transport}`,
    '',
    ...reasons.map((reason) => `  ${reason.stage.padEnd(8)}  ${withPlace(reason)}`),
    ...assumptions.map((text) => `  assumed   ${text}`),
  ];
}

/** `command` is the start of the `explain` command that reads the same input. */
export function findingLines(findings: readonly Finding[], mesh: Mesh, command: string): string[] {
  const count = (wanted: string): number => findings.filter(({ severity }) => severity === wanted).length;
  const policies =
    mesh.authorizationPolicies.length + mesh.peerAuthentications.length + mesh.requestAuthentications.length;
  const size = `${counted(mesh.workloads.length, 'workload')} and ${policies} ${policies === 1 ? 'policy' : 'policies'}`;
  return [
    ...findings.flatMap((finding) => [
      `${formatLocation(finding)}: ${finding.severity}: ${finding.code}`,
      `  ${finding.message}${finding.message.endsWith('?') ? '' : '.'}`,
      `  Fix: ${finding.remedy}`,
      ...(finding.call ? [`  See: ${command} ${flagsOf(finding.call)}`] : []),
      '',
    ]),
    `${counted(count('error'), 'error')}, ${counted(count('warning'), 'warning')} and ${count('info')} for information, in ${size}.`,
  ];
}

export function matrixRows({ targets }: Matrix): string[][] {
  const rows = targets.flatMap(({ name, access }) =>
    access.map(({ from, verdict, mtls, when }) => {
      const callers = from[0] === '*' ? (access.length > 1 ? 'everyone else' : 'everyone') : from.join(', ');
      return [name, verdict, mtls === null ? '-' : mtls ? 'yes' : 'no', when ? `${callers}: ${when}` : callers];
    }),
  );
  return [['TO', 'ACCESS', 'MTLS', 'FROM'], ...rows];
}

/** Enough for a comment on a pull request. JSON has all of them. */
const CHANGES_OF_EACH_EFFECT = 8;

export function differenceLines({ changes, addedCallers, removedCallers }: Difference): string[] {
  const effects = [...new Set(changes.map(({ effect }) => effect))];
  return [
    ...effects.flatMap((effect) => {
      const own = changes.filter((change) => change.effect === effect);
      const left = own.length - CHANGES_OF_EACH_EFFECT;
      return [
        ...own.slice(0, CHANGES_OF_EACH_EFFECT).flatMap(changeLines),
        ...(left > 0 ? [`${effect}: ${left} more; see --json`] : []),
      ];
    }),
    ...(changes.length === 0 ? ['No call is opened or broken.'] : []),
    ...(addedCallers.length > 0 ? [`New callers, not compared: ${some(addedCallers, 8)}`] : []),
    ...(removedCallers.length > 0 ? [`Callers that are gone: ${some(removedCallers, 8)}`] : []),
  ];
}

function changeLines({ effect, from, except = [], to, before, after, example, reason }: Change): string[] {
  const callers = from[0] === '*' ? `everyone${except.length > 0 ? ` but ${some(except, 8)}` : ''}` : some(from, 8);
  return [
    `${effect}: ${callers} -> ${some(to, 8)}`,
    `  was ${describeAccess(before)}; now ${describeAccess(after)}`,
    ...(reason ? [`  ${withPlace(reason)}`] : []),
    `  e.g. ${flagsOf(example)}`,
  ];
}

function describeAccess(access: Access | null): string {
  if (!access) return 'absent';
  const { verdict, mtls, when = '' } = access;
  const condition = when.length > 160 ? `${when.slice(0, 160)}...` : when;
  const transport = mtls === null ? '' : mtls ? ' over mTLS' : ' in plaintext';
  if (verdict === 'conditional') return `allow${transport} if ${condition}`;
  return verdict === 'unknown' ? `unknown (${condition})` : verdict + transport;
}

export function conversionYaml({ documents }: ConversionResult): string {
  // As YAML 1.1, which kubectl reads, so that a label such as "on" stays text.
  const yamlOf = (manifest: object): string => stringify(manifest, { version: '1.1', aliasDuplicateObjects: false });
  return documents
    .map(({ from, manifest }) => `# From ${from.replace(/[^\x20-\x7e]/g, '?')}\n${yamlOf(manifest)}`)
    .join('---\n');
}
