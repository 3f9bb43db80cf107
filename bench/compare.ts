import { setTimeout as sleep } from 'node:timers/promises';
import { libraryCpu } from './library.js';
import { type Figures, measure, measureInTurns, NEW, OPEN, withTargets } from './measure.js';
import type { Mesh } from './mesh.js';
import { judge, printFigures, whole } from './report.js';
import { castellan, castellanInMesh, goBaseline, istiod, type Signer, type Target, vault } from './servers.js';

// The cases in which Castellan runs beside its peers.

const SIGNERS: Signer[] = ['P-256', 'RSA-2048'];
const hasIstiod = Boolean(process.env.ISTIO_BIN);

type Start = (signer: Signer) => Promise<Target>;

const withEachSigner = (starts: Start[]) => SIGNERS.flatMap((signer) => starts.map((start) => () => start(signer)));

const pick = (rows: Figures[], name: string, signer: Signer) =>
  rows.find((row) => row.name === name && row.signer === signer);

/** Prints both steady loads, and gives the figures for open connections. */
function steady(credential: string, starts: Start[]) {
  return withTargets(withEachSigner(starts), async (targets) => {
    const open = await measureInTurns(targets, OPEN);
    printFigures(`Open connections, ${credential}`, open);
    printFigures(`A new connection for each request, ${credential}`, await measureInTurns(targets, NEW));
    return open;
  });
}

function judgeRatio(measure: string, ours: Figures, theirs: { cpu: number }, wanted: number) {
  const ratio = theirs.cpu / ours.cpu;
  judge(
    measure,
    wanted === 1 ? 'ahead' : `${wanted}×`,
    `${ratio.toFixed(2)}× (${whole(ours.cpu)} against ${whole(theirs.cpu)} µs)`,
    ratio >= wanted,
  );
}

function judgeAgainst(peer: string, rows: Figures[], name = peer) {
  judgeRatio(
    `Certificates per CPU-second against ${peer}, each with its default key`,
    pick(rows, 'Castellan', 'P-256'),
    pick(rows, name, 'RSA-2048'),
    4,
  );
  for (const signer of SIGNERS)
    judgeRatio(`Against ${peer}, both with ${signer}`, pick(rows, 'Castellan', signer), pick(rows, name, signer), 1);
}

export async function withTokens() {
  const rows = await steady('static tokens', [castellan, goBaseline, vault]);
  const ours = pick(rows, 'Castellan', 'P-256');
  judgeRatio('Against @peculiar/x509 alone', ours, { cpu: await libraryCpu() }, 10);
  judgeRatio('Against Vault PKI, both with P-256', ours, pick(rows, 'Vault PKI', 'P-256'), 2);
  if (!hasIstiod) judgeAgainst('the Go baseline, standing in for istiod', rows, 'Go baseline');
}

const inMesh = (mesh: Mesh): Start[] => [
  (signer) => castellanInMesh(signer, mesh, 'token-review'),
  (signer) => castellanInMesh(signer, mesh, 'local'),
  ...(hasIstiod ? [(signer) => istiod(signer, mesh, true)] : []),
];

/** At its own limit of 80 API calls a second istiod would mostly be idle, which would count against it. */
export async function withKubernetes(mesh: Mesh) {
  const rows = await steady('Kubernetes tokens', inMesh(mesh));
  if (!hasIstiod) return;
  const lifted = 'istiod, API limit lifted';
  judgeAgainst('istiod', rows, lifted);
  const local = pick(rows, 'Castellan, local mode', 'P-256');
  judgeRatio('Local mode against istiod, each with its default key', local, pick(rows, lifted, 'RSA-2048'), 4);
}

/** Every pod connects at the same moment, to a server that has served nothing yet. */
export async function coldStart(mesh: Mesh) {
  const pods = mesh.callers.length;
  const starts = withEachSigner(inMesh(mesh));
  if (hasIstiod) starts.push(() => istiod('RSA-2048', mesh, false));
  const rows: Figures[] = [];
  for (const start of starts) {
    // The API server remembers a reviewed token for ten seconds.
    const forgotten = sleep(11_000);
    const storm = async ([target]: Target[]) =>
      forgotten.then(() => measure(target, { concurrency: pods, count: pods, seconds: 600, retry: true }));
    rows.push(await withTargets([start], storm));
  }
  printFigures(`A cold start of ${whole(pods)} pods`, rows, { storm: true });

  const theirs = pick(rows, 'istiod', 'RSA-2048');
  if (!theirs) return;
  const [review, local] = ['Castellan', 'Castellan, local mode'].map((name) => pick(rows, name, 'P-256'));
  const against = ({ seconds, failed }: Figures) =>
    `${seconds.toFixed(1)} against ${theirs.seconds.toFixed(1)} s, ${failed} failed`;
  judge(
    'Cold start, each at its defaults',
    'sooner than istiod, none failed',
    against(review),
    review.seconds < theirs.seconds && review.failed === 0,
  );
  const half = local.seconds <= theirs.seconds / 2 && local.reviews === 0 && local.failed === 0;
  judge(
    'Cold start in local mode',
    "half of istiod's time, no TokenReviews",
    `${against(local)}, ${local.reviews} reviews`,
    half,
  );
}
