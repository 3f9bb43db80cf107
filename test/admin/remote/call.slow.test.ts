import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { OPERATIONS } from '../../../src/admin/operations.js';
import { adminSettings } from '../../../src/admin/remote/roles.js';
import { loadConfig } from '../../../src/config/load.js';
import { enrolments, newEnrolment } from '../../../src/enrolment/enrolments.js';
import { policySettings } from '../../../src/issuance/rules.js';
import { MAX_REVOCATION_BYTES, revoke } from '../../../src/revocation/revocations.js';
import { UsageError } from '../../../src/runtime/errors.js';
import { DAY, HOUR } from '../../../src/runtime/time.js';
import { id, identityOf, outcomeOf, ROLES, startFleetCa } from './ca.js';

/** Every operation, in an order in which an operator's can work, with the other roles that may call it and any failure. */
const callsOn = (machine, epoch?: () => Promise<number>) => [
  ['status', {}, 'viewer'],
  ['bundle', {}, 'viewer enroller'],
  ['access status', {}, 'viewer'],
  ['certs list', { limit: 10 }, 'viewer'],
  ['certs show', { serial: machine.serial }, 'viewer'],
  ['token list', {}, 'viewer enroller'],
  ['token check', { id: machine.id }, 'enroller'],
  ['token create', { id: machine.id }, 'enroller'],
  ['token revoke', { name: machine.tokenName }, 'enroller'],
  ['machines list', {}, 'viewer enroller'],
  ['revoke', { id: machine.id }, 'enroller'],
  ['revoke --list', {}, 'viewer enroller'],
  ['revoke --undo', { id: machine.id }, 'enroller'],
  ['machines forget', { name: machine.name }, 'enroller'],
  ['rotate status', {}, 'viewer'],
  ['rotate report', {}, 'viewer', expect.stringContaining('reports are for CAs that share a root')],
  ['rotate', {}, ''],
  ['rotate start', {}, ''],
  ['rotate abort', {}, ''],
  ['jwt rotate', {}, '', expect.stringContaining('JWT-SVIDs are off')],
  ['rotate emergency --dry-run', { keepNew: false }, ''],
  ['rotate emergency', async () => ({ keepNew: false, epoch: await epoch?.() }), ''],
];

test('the table of calls below is complete', () => {
  const names = callsOn({}).map(([name]) => name);
  expect(names.sort()).toEqual(Object.keys(OPERATIONS).sort());
});

test.each(['viewer', 'enroller', 'operator', 'nobody'])(
  '%s can make its own calls and no others, each has one audit line, and none gives a CA key',
  async (role) => {
    const ca = await startFleetCa();
    const [caller, machine] = [await ca.enrol(`ops/${role}`), await ca.enrol('vm/web')];
    const keys = join(ca.config.dataDir, 'keys');
    const [, keyText] = readFileSync(join(keys, readdirSync(keys)[0]), 'utf8')
      .split('\n')
      .slice(1);
    const epoch = async () => (await ca.local('rotate emergency --dry-run', { keepNew: false })).epoch;

    for (const [index, [command, given, others, failure]] of callsOn(machine, epoch).entries()) {
      const input = typeof given === 'function' ? await given() : given;
      const allowed = role === 'operator' || others.includes(role);
      const call = caller.call(command, input);
      expect([command, await outcomeOf(call)]).toEqual([command, allowed ? (failure ?? 'done') : 'role_denied']);
      const reply = await call.then(JSON.stringify, String);
      for (const secret of [keyText, 'PRIVATE KEY']) expect(reply).not.toContain(secret);
      expect(ca.calls().slice(index)).toMatchObject([
        {
          command,
          ...input,
          outcome: allowed ? (failure ? 'failed' : 'done') : 'refused',
          by: { caller: caller.id, principal: `certificate:${caller.serial}`, address: '127.0.0.1' },
        },
      ]);
    }
    expect(JSON.stringify(ca.calls())).not.toContain('cjt1.');
  },
);

test('a call goes by the roles and the policy that are in force now', async () => {
  const changed = {};
  const ca = await startFleetCa({}, changed);
  const enroller = await ca.enrol('ops/enroller');
  const create = () => outcomeOf(enroller.call('token create', { id: id('vm/a') }));
  expect(await create()).toBe('done');
  changed.policy = policySettings.parse([{ id: id('vm/*'), ipAddresses: ['{ip}'] }]);
  expect(await create()).toContain('needs ip');
  changed.admin = adminSettings.parse({ roles: [ROLES[0]] });
  expect(await create()).toBe('role_denied');
});

test('without admin.roles nothing is served', async () => {
  const ca = await startFleetCa({ admin: {} });
  await expect((await ca.enrol('ops/operator')).call('status')).rejects.toThrow('does not serve admin commands');
});

test('commands that read or write a key are not served, even to an operator', async () => {
  const operator = await (await startFleetCa()).enrol('ops/operator');
  for (const name of ['backup', 'export istio', 'constructor']) {
    await expect(operator.call(name)).rejects.toThrow('does not know this operation');
  }
});

test('bad input is a usage error, and its values reach neither the reply nor the audit log', async () => {
  const ca = await startFleetCa();
  const error = await (await ca.enrol('ops/operator')).call('token revoke', { name: 'cjt1.secret' }).catch((e) => e);
  expect([error, error.message]).toEqual([expect.any(UsageError), expect.stringContaining('the argument name')]);
  expect(ca.calls()).toMatchObject([{ command: 'token revoke', outcome: 'failed' }]);
  expect(JSON.stringify(ca.calls())).not.toContain('secret');
});

test('a caller with no role cannot write long audit lines', async () => {
  const ca = await startFleetCa();
  const machine = await ca.enrol('vm/web');
  const [long, takenAt] = ['x'.repeat(50_000), new Date().toISOString()];
  const peer = { format: 1, name: long, takenAt, waitUntil: takenAt, trusted: [], inUse: [], published: [] };
  await outcomeOf(machine.call('rotate', { dryRun: true, peers: [peer] }));
  await outcomeOf(machine.call('machines list', { id: id(`{${long}}`) }));
  expect(ca.calls()).toMatchObject([
    { refusal: 'role_denied', dryRun: true, peers: expect.stringMatching(/^.{300}…$/) },
    { refusal: 'role_denied', id: `${id(`{${long}`).slice(0, 300)}…` },
  ]);
});

describe('a caller is refused', () => {
  test.each(['id', 'serial'])('at the first call after it is revoked by %s', async (by) => {
    const ca = await startFleetCa();
    const operator = await ca.enrol('ops/operator');
    expect(await outcomeOf(operator.call('token list'))).toBe('done');
    await ca.local('revoke', { [by]: operator[by] });
    expect(await outcomeOf(operator.call('revoke --undo', { [by]: operator[by] }))).toBe('revoked');
    expect(ca.calls().at(-1)).toMatchObject({
      outcome: 'refused',
      refusal: 'revoked',
      unverified: { id: operator.id },
    });
  });

  test('once it is forgotten, or its certificate has expired', async () => {
    const ca = await startFleetCa();
    const [forgotten, lapsed] = [await ca.enrol('ops/operator'), await ca.enrol('ops/operator', HOUR)];
    await ca.local('machines forget', { name: forgotten.name });
    ca.clock.advance(2 * HOUR);
    await ca.tick();
    expect(await outcomeOf(forgotten.call('token list'))).toBe('not_enrolled');
    expect(await outcomeOf(lapsed.call('token list'))).toBe('enrolment_only');
  });

  test("with no certificate, another CA's, or a workload's that is not enrolled", async () => {
    const [ca, other] = [
      await startFleetCa({ admin: { roles: [{ id: id('**'), role: 'operator' }] } }),
      await startFleetCa(),
    ];
    const identities = [undefined, (await other.enrol('ops/operator')).identity, identityOf(await ca.request())];
    const reasons = ['credential_missing', 'certificate_invalid', 'not_enrolled'];
    for (const [index, identity] of identities.entries()) {
      expect(await outcomeOf(ca.callerWith(identity)('token list'))).toBe(reasons[index]);
    }
    expect(ca.calls().map(({ refusal }) => refusal)).toEqual(reasons);
  });
});

describe('an enroller', () => {
  test('sees only what is within its patterns', async () => {
    const ca = await startFleetCa();
    const enroller = await ca.enrol('ops/enroller');
    const [own, other] = [await ca.enrol('vm/web'), await ca.enrol('db/main')];
    for (const { id, serial } of [own, other]) {
      await ca.local('revoke', { id });
      await ca.local('revoke', { serial });
    }
    expect(await enroller.call('token list')).toMatchObject([{ id: own.id }]);
    expect(JSON.stringify(await enroller.call('machines list')).match(/spiffe:[^"]+/g)).toEqual([own.id]);
    expect(await enroller.call('revoke --list')).toMatchObject([{ id: own.id }, { serial: own.serial }]);
  });

  test('changes nothing outside them, nor what has a wider role inside them', async () => {
    const ca = await startFleetCa({ admin: { roles: [...ROLES, { id: id('vm/bastion'), role: 'operator' }] } });
    const enroller = await ca.enrol('ops/enroller');
    const others = [await ca.enrol('db/main'), await ca.enrol('vm/web/deeper'), await ca.enrol('vm/bastion')];
    const absent = { id: id('db/none'), serial: 'abcd', name: '0'.repeat(14), tokenName: '0'.repeat(16) };
    await ca.local('revoke', { id: others[0].id });
    await ca.local('revoke', { serial: others[1].serial });
    const state = () => Promise.all(['token list', 'machines list', 'revoke --list'].map((name) => ca.local(name, {})));
    const before = await state();

    for (const { id, serial, name, tokenName } of [...others, absent]) {
      // A serial that was never issued still names a machine, by the lineage in it.
      const invented = `${serial.slice(0, -2)}${serial.endsWith('00') ? '01' : '00'}`;
      for (const [command, input] of [
        ['token create', { id }],
        ['token revoke', { name: tokenName }],
        ['machines forget', { name }],
        ['revoke', { id }],
        ['revoke', { serial }],
        ['revoke', { serial: invented, force: true }],
        ['revoke --undo', { id }],
        ['revoke --undo', { serial }],
      ]) {
        expect([command, await outcomeOf(enroller.call(command, input))]).toEqual([command, 'scope_denied']);
        expect(ca.calls().at(-1)).toMatchObject({ command, ...input, outcome: 'refused', by: { caller: enroller.id } });
      }
    }
    expect(await state()).toEqual(before);
  });

  test("gains no role by attributes or DNS names, and none of the CA's names", async () => {
    const ca = await startFleetCa({ policy: [{ id: id('vm/*'), dnsNames: ['{host}'], commonName: '{host}' }] });
    const enroller = await ca.enrol('ops/enroller');
    const create = (attributes) => enroller.call('token create', { id: id('vm/a'), attributes });
    await expect(create({ host: 'localhost' })).rejects.toThrow('pose as the CA');
    await expect(create({ host: id('ops/operator') })).rejects.toThrow('cannot use the argument attributes');
    const svid = await ca.request({ token: (await create({ host: 'operator', role: 'operator' })).token });
    expect([svid.chain[0].uris, svid.chain[0].hosts]).toEqual([[id('vm/a')], ['operator']]);
    expect(await outcomeOf(ca.callerWith(identityOf(svid))('token list'))).toBe('role_denied');
  });

  test("cannot make its machine answer to another's name or instance ID", async () => {
    const ca = await startFleetCa();
    const [enroller, joined] = [await ca.enrol('ops/enroller'), await ca.enrol('db/main')];
    const cloud = { name: 'c'.repeat(14), id: id('db/cloud') };
    const facts = { id: cloud.id, principal: 'aws-instance:i-0abc', attributes: { instanceId: 'i-0abc' } };
    await enrolments(ca.core.store).put(cloud.name, newEnrolment(facts, { keyHash: '00' }, ca.clock()));
    for (const instanceId of [joined.name, 'i-0abc']) {
      const { token } = await enroller.call('token create', { id: id('vm/a'), attributes: { instanceId } });
      await ca.request({ token });
    }
    const forget = (name: string) => ca.local('machines forget', { name });
    expect(await forget(joined.name)).toEqual([{ name: joined.name, id: joined.id }]);
    expect(await forget('i-0abc')).toEqual([cloud]);
    await expect(forget('i-0abc')).rejects.toThrow('no machine i-0abc is enrolled');
  });

  test('forgets only its own idle machines', async () => {
    const ca = await startFleetCa();
    const [enroller, own] = [await ca.enrol('ops/enroller'), await ca.enrol('vm/web'), await ca.enrol('db/main')];
    ca.clock.advance(DAY / 4);
    await ca.tick();
    expect(await enroller.call('machines forget', { idle: HOUR })).toEqual([{ name: own.name, id: own.id }]);
  });

  test('leaves half of the revocation list to operators', async () => {
    const ca = await startFleetCa();
    const [enroller, operator] = [await ca.enrol('ops/enroller'), await ca.enrol('ops/operator')];
    const reason = 'x'.repeat(MAX_REVOCATION_BYTES / 2);
    await revoke(ca.core.store, { by: 'id', target: id('vm/old'), reason, revokedAt: 0 });
    await expect(enroller.call('revoke', { id: id('vm/web') })).rejects.toThrow('the revocation list is full');
    expect(await outcomeOf(operator.call('revoke', { id: enroller.id }))).toBe('done');
  });
});

test.each([
  [{ admin: { roles: [{ id: id('a'), role: 'enroller' }] } }, 'within'],
  [{ admin: { roles: [{ id: id('a'), role: 'viewer', within: [id('b')] }] } }, 'within'],
  [{ admin: { roles: [{ id: 'spiffe://other.org/a', role: 'viewer' }] } }, 'must be in trust domain cluster.local'],
  [{ admin: { roles: ROLES }, verifiers: [{ type: 'join-token' }] }, 'needs the client-certificate verifier'],
])('roles that cannot work are refused when the settings load: %#', async (settings, message) => {
  await expect(async () => loadConfig(settings)).rejects.toThrow(message);
});
