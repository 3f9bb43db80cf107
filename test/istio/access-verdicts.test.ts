import { beforeAll, expect, test } from 'vitest';
import { generatedFor } from './cluster/generated.js';
import { startIstioCluster } from './cluster/objects.js';
import { compare, type Form, meshOf, pathOf, questionOf, type Traced } from './comparison.js';
import type { Manifest } from './generator/manifests.js';
import { randomMesh } from './generator/mesh.js';
import { trace } from './interpreter/trace.js';
import { OMISSIONS } from './omissions.js';

// Our verdicts for random meshes, against what a real istiod generates for them. See docs/internals/access.md.

const FIRST_SEED = Number(process.env.FIRST_SEED ?? 1);
const MESHES = Number(process.env.MESHES ?? 60);
const CALLS = 400;
const FORMS: Form[] = ['stored', 'written'];

const meshes: { seed: number; stored: Manifest[]; written: Manifest[]; calls: Traced[] }[] = [];
let results: ReturnType<typeof resultsOf>;

const resultsOf = (form: Form) =>
  meshes.flatMap(({ seed, calls, [form]: objects }) => {
    const mesh = meshOf(objects);
    return calls.map((traced) => ({ seed, form, traced, ...compare(mesh, form, traced) }));
  });

beforeAll(async () => {
  const cluster = await startIstioCluster();
  for (let seed = FIRST_SEED; seed < FIRST_SEED + MESHES; seed++) {
    const mesh = randomMesh(seed, CALLS);
    const generated = await generatedFor(cluster, mesh);
    const calls = mesh.calls.map((call) => ({ call, endings: trace(mesh.topology, generated, call) }));
    meshes.push({ seed, stored: generated.stored, written: mesh.manifests, calls });
  }
  await cluster.stop();
  results = FORMS.flatMap(resultsOf);
}, 3_600_000);

const having = (form: Form, result: string) => results.filter((each) => each.form === form && each.result === result);

test.each(FORMS)('every mesh that istiod accepts is valid to us too, as %s', (form) => {
  expect(meshes.flatMap((mesh) => meshOf(mesh[form]).problems)).toEqual([]);
});

test.each(FORMS)("no verdict disagrees with istiod's config, for the meshes as %s", (form) => {
  const kinds = ['agreed', 'open', 'unknown', 'disagreed'];
  console.log(`${form}: ${kinds.map((result) => `${having(form, result).length} ${result}`).join(', ')}`);
  const examples = having(form, 'disagreed').slice(0, 5);
  expect(
    examples.map(({ seed, traced, ours }) => ({ seed, call: questionOf(traced.call), istio: traced.endings, ours })),
  ).toEqual([]);
});

test.each([
  ['stored', 0.01],
  ['written', 0.1],
] as const)('unknown is rare where Istio has one answer, for the meshes as %s', (form, share) => {
  expect(having(form, 'unknown').length).toBeLessThan(share * MESHES * CALLS);
});

test.each([
  ['none > none', ['allow']],
  ['none > sidecar', ['allow', 'deny', 'fails']],
  ['none > ambient', ['allow', 'deny', 'fails']],
  ['sidecar > none', ['allow', 'fails']],
  ['sidecar > sidecar', ['allow', 'deny', 'fails']],
  ['sidecar > ambient', ['allow', 'deny', 'fails']],
  ['ambient > none', ['allow']],
  ['ambient > sidecar', ['allow', 'deny']],
  ['ambient > ambient', ['allow', 'deny']],
  ['ambient > waypoint', ['deny']],
  ['ambient > waypoint > none', ['allow']],
  ['ambient > waypoint > sidecar', ['allow', 'deny']],
  ['ambient > waypoint > ambient', ['allow', 'deny']],
])('the calls that agree include %s, ending in each of %j', (path, verdicts) => {
  const agreed = having('stored', 'agreed').filter(({ traced }) => pathOf(traced) === path);
  expect([...new Set(agreed.map(({ ours }) => ours.verdict))]).toEqual(expect.arrayContaining(verdicts));
});

test("the calls include some that Istio's config leaves open", () => {
  expect(having('stored', 'open').length).toBeGreaterThan(0);
});

test.each(OMISSIONS)('the comparison fails if we are not shown %s', (_, omit) => {
  const notices = ({ stored, calls }: (typeof meshes)[number]) => {
    const mesh = meshOf(omit(stored));
    return calls.some((traced) => compare(mesh, 'stored', traced).result === 'disagreed');
  };
  expect(meshes.some(notices)).toBe(true);
});
