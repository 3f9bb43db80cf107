import { setTimeout as sleep } from 'node:timers/promises';
import { libraryCpu } from './library.js';
import { type Figures, measure, measureInTurns, NEW, OPEN, withTargets } from './measure.js';
import type { Mesh } from './mesh.js';
import { judge, printFigures, whole } from './report.js';
import {
  castellan,
  castellanAsCharted,
  castellanWithLedger,
  floor,
  goBaseline,
  istiod,
  type Signer,
  type Target,
  vault,
} from './servers.js';

// The cases in which Castellan runs beside its peers.

const hasIstiod = Boolean(process.env.ISTIO_BIN);

type Start = () => Promise<Target>;

const pick = (rows: Figures[], name: string, signer: Signer = 'P-256') =>
  rows.find((row) => row.name === name && row.signer === signer);

/** Prints both steady loads, and gives their figures. */
function steady(credential: string, starts: Start[]) {
  return withTargets(starts, async (targets) => {
    const fresh = await measureInTurns(targets, NEW);
    printFigures(`A new connection for each request, ${credential}`, fresh);
    const open = await measureInTurns(targets, OPEN);
    printFigures(`Open connections, ${credential}`, open);
    return { fresh, open };
  });
}

function judgeRatio(measure: string, ours: Figures, theirs: { cpu: number }, wanted: number) {
  const ratio = theirs.cpu / ours.cpu;
  const measured = `${ratio.toFixed(2)}× (${whole(ours.cpu)} against ${whole(theirs.cpu)} µs)`;
  judge(measure, `${wanted}×`, measured, ratio >= wanted);
}

export async function withTokens() {
  const starts = [castellan, goBaseline, vault].map((start) => () => start('P-256'));
  const { open } = await steady('static tokens', [...starts, () => floor('grpc-js')]);
  const ours = pick(open, 'Castellan');
  judgeRatio('Open connections, against Vault PKI', ours, pick(open, 'Vault PKI'), 2);
  judgeRatio('Open connections, against @peculiar/x509 alone', ours, { cpu: await libraryCpu() }, 10);
}

/** At its own limit of 80 API calls a second istiod would mostly be idle, so that limit is lifted. */
const inMesh = (mesh: Mesh): Start[] => [
  () => castellanAsCharted(mesh),
  () => castellanWithLedger(mesh),
  () => castellanAsCharted(mesh, 'Castellan with TokenReview', { mode: 'token-review' }),
  ...(hasIstiod ? [() => istiod('P-256', mesh, true), () => istiod('RSA-2048', mesh, true)] : []),
  () => floor('grpc-js'),
  () => floor('grpc-go'),
];

export async function withKubernetes(mesh: Mesh) {
  const { fresh, open } = await steady('Kubernetes tokens', inMesh(mesh));
  if (!hasIstiod) return;
  const against = (measure: string, rows: Figures[], signer: Signer, wanted: number) =>
    judgeRatio(measure, pick(rows, 'Castellan'), pick(rows, 'istiod', signer), wanted);
  against('New connections, each with its default key', fresh, 'RSA-2048', 2.5);
  against('New connections, both with P-256', fresh, 'P-256', 1);
  against('Open connections, each with its default key', open, 'RSA-2048', 4);
}

/** Every pod connects at the same moment, to a server that has served nothing yet. */
export async function coldStart(mesh: Mesh) {
  const pods = mesh.callers.length;
  const rows: Figures[] = [];
  for (const start of [...inMesh(mesh), ...(hasIstiod ? [() => istiod('RSA-2048', mesh, false)] : [])]) {
    // The API server remembers a reviewed token for ten seconds.
    const forgotten = sleep(11_000);
    const storm = async ([target]: Target[]) =>
      forgotten.then(() => measure(target, { concurrency: pods, count: pods, seconds: 600, retry: true }));
    rows.push(await withTargets([start], storm));
  }
  const title = `${whole(pods)} pods at once`;
  printFigures(title, rows, { storm: true });

  const [{ seconds, retries, failed, peakRss }, theirs] = [pick(rows, 'Castellan'), pick(rows, 'istiod')];
  if (theirs) {
    const measured = `${seconds.toFixed(1)} against ${theirs.seconds.toFixed(1)} s`;
    judge(title, 'Sooner than istiod with P-256', measured, seconds < theirs.seconds && failed === 0);
  }
  judge(title, 'No retry', whole(retries), retries === 0);
  judge(title, 'Under 250 MB', `${whole(peakRss)} MB`, peakRss < 250);
}
