import { writeFile } from 'node:fs/promises';
import type { Command } from 'commander';
import { checkMesh } from '../../access/check.js';
import { convertMesh } from '../../access/convert.js';
import { diffMeshes } from '../../access/diff.js';
import { nestClaims } from '../../access/evaluate/satisfy.js';
import { type Call, explainCall } from '../../access/explain.js';
import { formatLocation } from '../../access/location.js';
import { accessMatrix } from '../../access/matrix.js';
import type { Mesh } from '../../access/model/mesh.js';
import { quote } from '../../access/render/flags.js';
import { matrixPage } from '../../access/render/matrix-page.js';
import { sarifOf } from '../../access/render/sarif.js';
import {
  conversionYaml,
  differenceLines,
  explanationLines,
  findingLines,
  matrixRows,
} from '../../access/render/text.js';
import { type CompileOptions, compileEnvoy } from '../../admin/access/compile.js';
import { issuedIdentities } from '../../admin/access/issued.js';
import { type ReadOptions, readBeforeAndAfter, readMesh } from '../../admin/access/read.js';
import { NeedsOperator, UsageError } from '../../runtime/errors.js';
import { VERSION } from '../../runtime/package.js';
import { type JsonOption, withCore } from '../options.js';
import { printable, report, table } from '../output.js';
import type { ClaimOption, HeaderOption } from './call-options.js';

type Options = ReadOptions & JsonOption;
type CallOptions = Omit<Call, 'headers' | 'claims'> & { header?: HeaderOption; claim?: ClaimOption; tcp?: boolean };

const warn = (text: string): void => console.error(printable(text));

/** Naming a kubeconfig and nothing else means its cluster. */
function read(inputs: readonly string[], options: ReadOptions): Promise<Mesh> {
  return readMesh(inputs.length === 0 && options.kubeconfig ? ['cluster:'] : inputs, options);
}

/** For the commands whose result does not list them. */
function warnOfProblems({ problems }: Mesh): void {
  const [first, ...others] = problems.filter(({ type }) => type !== 'duplicate');
  if (!first) return;
  const more = others.length > 0 ? ` and ${others.length} more` : '';
  warn(
    `The input has a fault in ${first.resource.id} (${first.resource.origin.file})${more}; \`castellan access check\` says what.`,
  );
}

export async function explain(inputs: string[], options: Options & CallOptions): Promise<void> {
  const { header = [], claim, tcp } = options;
  const mesh = await read(inputs, options);
  warnOfProblems(mesh);
  const request = {
    headers: Object.fromEntries(header),
    claims: claim && nestClaims(claim),
    protocol: tcp ? ('tcp' as const) : undefined,
  };
  report(options, explainCall(mesh, { ...options, ...request }), explanationLines);
}

export async function check(inputs: string[], options: Options & { sarif?: boolean }, command: Command): Promise<void> {
  const mesh = await read(inputs, options);
  if (mesh.resources.length + mesh.problems.length === 0) warn('The input has no workload, Service or Istio resource.');
  // Only the flag counts: $CASTELLAN_CONFIG may be set on a machine where the store is not to be opened.
  const issued = command.optsWithGlobals().config
    ? await withCore(command, (core) => issuedIdentities(mesh, core))
    : undefined;
  const findings = checkMesh(mesh, { issued });

  const { namespace, kubeconfig } = options;
  const flags = [
    ...(namespace === 'default' ? [] : ['-n', namespace]),
    ...(kubeconfig ? ['--kubeconfig', kubeconfig] : []),
  ];
  const explaining = ['castellan access explain', ...[...inputs, ...flags].map((word = '') => quote(word))].join(' ');
  if (options.sarif) console.log(JSON.stringify(sarifOf(findings, VERSION), null, 2));
  else report(options, findings, () => findingLines(findings, mesh, explaining));
  if (findings.some(({ severity }) => severity === 'error')) throw new NeedsOperator('the policy has errors');
}

export async function matrix(inputs: string[], options: Options & { html?: string | true }): Promise<void> {
  const mesh = await read(inputs, options);
  warnOfProblems(mesh);
  const result = accessMatrix(mesh);
  if (typeof options.html === 'string')
    await writeFile(options.html, matrixPage(result)).catch((cause: unknown) => {
      throw new UsageError(`cannot write ${options.html}`, { cause });
    });
  else if (options.html) process.stdout.write(matrixPage(result));
  else report(options, result, () => table(matrixRows(result)));
}

export async function diff(old: string, current: string, options: Options & { onTop?: boolean }): Promise<void> {
  const meshes = await readBeforeAndAfter(old, current, options);
  for (const mesh of meshes) warnOfProblems(mesh);
  const difference = diffMeshes(...meshes);
  report(options, difference, differenceLines);
  if (difference.changes.some(({ effect }) => effect !== 'gains-mtls'))
    throw new NeedsOperator('the change alters who can call what');
}

export async function compile(inputs: string[], options: Options & CompileOptions): Promise<void> {
  report(options, await compileEnvoy(await read(inputs, options), options), ({ file, identity, listeners }) => [
    `Wrote ${file} for ${identity}.`,
    ...listeners.map((name) => `  ${name.replace('|', ' ')}`),
  ]);
}

export async function convert(inputs: string[], options: Options): Promise<void> {
  const result = convertMesh(await read(inputs, options));
  const { documents, notes } = result;
  report(options, result, () => conversionYaml(result).trimEnd().split('\n'));
  if (!options.json)
    for (const note of notes) warn(`${formatLocation(note)}: ${note.type}: ${note.resource}: ${note.message}`);
  if (documents.length + notes.length === 0) warn('The input has nothing of the old kinds.');
  if (notes.some(({ type }) => type === 'lost')) throw new NeedsOperator('some of the policy is not converted');
}
