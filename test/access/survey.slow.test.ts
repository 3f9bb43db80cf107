import { describe, expect, test } from 'vitest';
import { diffMeshes } from '../../src/access/diff.js';
import { explainCall } from '../../src/access/explain.js';
import { accessMatrix } from '../../src/access/matrix.js';
import { seeded } from '../support/random.js';
import * as m from './manifests.js';

const { allow, deny, from, to, when, STRICT, WEB } = m;
const NAMESPACES = ['a', 'b', 'c', 'd'];
const APPS = ['x', 'y', 'z'];
const REQUESTS = ['GET', 'POST'].flatMap((method) => ['/a/1', '/b'].map((path) => ({ method, path })));

function randomMesh(seed) {
  const { pick } = seeded(seed);
  const [namespace, app] = [() => pick(NAMESPACES), () => pick(APPS)];
  const source = () =>
    pick([
      { principals: [m.principal(app(), namespace()), `*/sa/${app()}`] },
      { notPrincipals: [m.principal(app(), namespace())] },
      { namespaces: [namespace(), namespace()] },
      { serviceAccounts: [`${namespace()}/${app()}`] },
      { principals: [`cluster.local/ns/${namespace()}/*`] },
    ]);
  const rule = () => ({
    ...pick([{}, from(source()), from(source())]),
    ...pick([{}, {}, to({ methods: ['GET'] }), to({ paths: ['/a/*'] })]),
  });
  const id = (index) => `${pick([...NAMESPACES, ...NAMESPACES, 'istio-system'])}/p${index}`;
  const host = () => pick([`${app()}.${namespace()}.svc.cluster.local`, '*.local']);
  const policy = (index) =>
    pick([
      () =>
        m.authorization(id(index), {
          ...pick([{}, m.on(app()), m.onService(app())]),
          action: pick(['ALLOW', 'DENY']),
          rules: [rule()],
        }),
      () => m.authorization(id(index), { ...m.on(app()), rules: [rule(), rule()] }),
      () =>
        m.peer(
          id(index),
          { ...pick([{}, m.on(app())]), mtls: { mode: pick(['STRICT', 'DISABLE']) } },
          { creationTimestamp: `20${10 + index}-01-01T00:00:00Z` },
        ),
      () =>
        m.clientTls(pick(['DISABLE', 'ISTIO_MUTUAL']), id(index), {
          host: host(),
          ...pick([{}, { exportTo: [namespace()] }, { workloadSelector: m.on(app()).selector }]),
        }),
      () => m.networking('Sidecar', id(index), { egress: [{ hosts: ['./*', `${namespace()}/*`] }] }),
    ])();
  const labels = () =>
    pick([m.SIDECAR, m.SIDECAR, m.AMBIENT, { ...m.AMBIENT, 'istio.io/use-waypoint': 'waypoint' }, {}]);
  const base = [
    ...NAMESPACES.flatMap((name) => [
      m.waypoint(`${name}/waypoint`),
      ...APPS.flatMap((each) => [m.deployment(`${name}/${each}`), m.service(`${name}/${each}`)]),
    ]),
    ...NAMESPACES.map((name) => m.namespace(name, labels())),
    ...Array.from({ length: 8 }, (_, index) => policy(index)),
  ];
  return {
    before: m.meshOf(base),
    after: m.meshOf(base, policy(8), policy(pick([0, 1, 2])), pick([[], m.namespace(namespace(), labels())])),
  };
}

const lists = (names = [], name) => names.includes(name) || names.includes(name.replace(/\/.*/, '/*'));

test.each([1, 2, 3, 4, 5, 6, 7, 8])('on random mesh %i, matrix and diff agree with explain on every pair', (seed) => {
  const { before, after } = randomMesh(seed);
  const { callers, targets } = accessMatrix(after);
  const { changes } = diffMeshes(before, after);
  expect([callers.length, targets.length]).toEqual([13, 12]);
  for (const { name: target, access } of targets)
    for (const { name: caller } of callers) {
      const passing = (mesh) =>
        REQUESTS.map((request) => explainCall(mesh, { from: caller, to: target, ...request }).verdict === 'allow');
      const [old, current] = [passing(before), passing(after)];
      const { verdict } = access.find((entry) => lists(entry.from, caller)) ?? access.at(-1);
      const expected = current.every(Boolean) ? 'allow' : current.some(Boolean) ? 'conditional' : 'refused';
      expect(verdict.replace(/deny|fails/, 'refused'), `${caller} to ${target}`).toBe(expected);

      const effects = changes
        .filter(
          (change) =>
            change.to.includes(target) && (change.except ? !lists(change.except, caller) : lists(change.from, caller)),
        )
        .map(({ effect }) => effect);
      expect([effects.includes('breaks'), effects.includes('opens')], `${caller} to ${target}`).toEqual([
        old.some((passed, index) => passed && !current[index]),
        old.some((passed, index) => !passed && current[index]),
      ]);
    }
});

test('the matrix says which requests a conditional caller may make, and what is up to others', () => {
  const custom = m.authorization('opa', { ...m.on('web'), action: 'CUSTOM', provider: { name: 'opa' }, rules: [{}] });
  const { targets } = accessMatrix(
    m.meshOf(m.shop(), STRICT, m.service('web'), custom, allow({ ...WEB, ...to({ methods: ['GET'] }) })),
  );
  expect(targets[0]).toEqual({
    name: 'shop/api:80',
    access: [
      { from: ['shop/web'], verdict: 'conditional', mtls: true, when: 'methods [GET]' },
      { from: ['ops/cron', 'shop/api'], verdict: 'deny', mtls: null },
      { from: ['legacy/batch', 'outside'], verdict: 'fails', mtls: null },
    ],
  });
  expect(targets[2].access[0]).toMatchObject({ verdict: 'unknown', when: 'approved by opa' });
});

describe('diff', () => {
  const meshes = (before, after) => [before, after].map((objects) => m.meshOf(m.shop(), m.service('api'), objects));
  const changesOf = (before, after) => diffMeshes(...meshes(before, after)).changes;
  const login = m.verifyTokens();
  const groups = (...values) => when('request.auth.claims[groups]', ...values);

  test('STRICT breaks the callers outside the mesh, and says why', () => {
    expect(changesOf([], [STRICT])).toMatchObject([
      {
        effect: 'breaks',
        from: ['legacy/batch', 'outside'],
        to: ['shop/api:80'],
        after: { verdict: 'fails' },
        reason: { resource: 'PeerAuthentication/istio-system/default' },
      },
    ]);
  });

  test.each([
    ['a method', [allow(to({ methods: ['GET'] }))], [allow(to({ methods: ['GET', 'PURGE'] }))], 'opens'],
    ['a narrower prefix', [allow(to({ paths: ['/a/*'] }))], [allow(to({ paths: ['/a/b/*'] }))], 'breaks'],
    [
      'a suffix within a prefix',
      [allow(to({ paths: ['/a/*'] }))],
      [allow(to({ paths: ['/a/*'], notPaths: ['*.php'] }))],
      'breaks',
    ],
    ['a wider template', [allow(to({ paths: ['/a/{*}'] }))], [allow(to({ paths: ['/a/{**}'] }))], 'opens'],
    [
      'a wider range',
      [allow(from({ ipBlocks: ['10.0.0.0/24'] }))],
      [allow(from({ ipBlocks: ['10.0.0.0/23'] }))],
      'opens',
    ],
    [
      'a narrower IPv6 range',
      [allow(from({ ipBlocks: ['fd00::/16'] }))],
      [allow(from({ ipBlocks: ['fd00::/17'] }))],
      'breaks',
    ],
    ['a header', [], [deny({ when: [{ key: 'request.headers[x-key]', notValues: ['*'] }] })], 'breaks'],
    ['a token', [login], [login, allow(from({ requestPrincipals: ['*'] }))], 'breaks'],
    [
      'an audience',
      [login, allow(groups('a'))],
      [m.verifyTokens({ audiences: ['api'] }), allow(groups('a'))],
      'breaks',
    ],
    ['two groups at once', [login, allow(groups('a'))], [login, allow(groups('a')), deny(groups('b'))], 'breaks'],
  ])('%s is seen, with an example that explain confirms', (_what, before, after, effect) => {
    const changes = changesOf(before, after);
    expect(new Set(changes.map((change) => change.effect))).toEqual(new Set([effect]));
    const verdicts = meshes(before, after).map((mesh) => explainCall(mesh, changes[0].example).verdict);
    expect(verdicts).toEqual(effect === 'opens' ? ['deny', 'allow'] : ['allow', 'deny']);
  });

  test('rules that are rewritten to mean the same change nothing', () => {
    const before = allow({ ...WEB, ...to({ methods: ['GET', 'PUT'] }) });
    const rules = ['PUT', 'GET'].map((method) => ({
      ...from({ serviceAccounts: ['web'] }),
      ...to({ methods: [method] }),
    }));
    expect(changesOf([before], [allow(...rules)])).toEqual([]);
  });

  test('a caller that only a rule names is compared too', () => {
    expect(changesOf([allow(WEB)], [allow(WEB, from({ namespaces: ['partner'] }))])).toMatchObject([
      { effect: 'opens', from: [`spiffe://${m.principal('any', 'partner')}`] },
    ]);
  });

  test('the loss of mTLS is a change although every call gets through', () => {
    expect(changesOf([], [m.mode('DISABLE')])).toMatchObject([
      { effect: 'loses-mtls', from: ['ops/cron', 'shop/api', 'shop/web'] },
    ]);
  });

  test('a new or changed EnvoyFilter is uncertain, and one that stays hides nothing', () => {
    const filter = (priority) =>
      m.networking('EnvoyFilter', 'lua', { workloadSelector: { labels: { app: 'api' } }, priority });
    const effects = (before, after) => [...new Set(changesOf(before, after).map(({ effect }) => effect))];
    expect([
      effects([], [filter(1)]),
      effects([filter(1)], [filter(2)]),
      effects([filter(1)], [filter(1), STRICT]),
    ]).toEqual([['uncertain'], ['uncertain'], ['breaks']]);
  });

  test('a new Service opens calls, and a new caller is listed', () => {
    expect(diffMeshes(...meshes([], [m.deployment('new'), m.service('new')]))).toMatchObject({
      changes: [{ effect: 'opens', to: ['shop/new:80'], before: null }, { effect: 'opens' }],
      addedCallers: ['shop/new'],
    });
  });

  test('policies alone cannot be compared, and it says so', () => {
    expect(() => diffMeshes(m.meshOf(allow()), m.meshOf(allow({})))).toThrow('there are no calls to compare');
  });
});
