import { X509Certificate } from 'node:crypto';
import { openAuthority } from '../../../../src/ca/authority.js';
import { rotationOf } from '../../../../src/ca/rotation/rotate.js';
import { createCsr } from '../../../../src/pki/create-csr.js';
import { readCsr } from '../../../../src/pki/csr.js';
import { newLineage } from '../../../../src/pki/serial.js';
import { generateKey, localSigner } from '../../../../src/pki/signer.js';
import { NeedsOperator, Refusal } from '../../../../src/runtime/errors.js';
import { HOUR, MINUTE } from '../../../../src/runtime/time.js';
import { WEB } from '../../../support/castellan.js';
import { scratch } from '../../../support/directory.js';
import { openTestCore } from '../../../support/embedded.js';
import { seeded } from '../../../support/random.js';
import { copyOf, putBack } from '../../../support/store-damage.js';

// Three replicas and a rotation job, all real, on one SQLite store. A seed decides who acts next, whose clock is how
// far off, and who is stale, cut off or killed, and what happens to the store.

const STEPS = 400;
const SKEW = 10 * MINUTE;
const SETTINGS = { certificates: { maxTtl: '1h' }, rotation: { minWait: '1m', clockSkew: '10m', maxAge: '3h' } };
const csr = readCsr(await createCsr(localSigner(await generateKey('P-256'))));

class Fault extends Error {}

/** Changes what one kind of actor reads from the store, to take a safeguard away. */
export interface Sabotage {
  job?(record);
  replica?(record);
  /** Replicas believe whatever the store says. */
  forgetful?: boolean;
}

/**
 * `repaired`: the store is emptied or rolled back while one replica has its latest record, and that one reads it next.
 * `forks`: it happens at any moment, among emergencies, so the job may go on from an old record. Leaves from the two
 * sides need not then trust each other, and only what each replica does by itself is judged.
 */
export type Damage = 'none' | 'repaired' | 'forks';

/** `store` as one actor sees it. */
function linkTo(store, distort = (record) => record) {
  const link = {
    ...store,
    writes: 0,
    fault: undefined as 'cut off' | 'dies before writing' | 'dies after writing' | undefined,
    async get(kind, name) {
      if (link.fault === 'cut off') throw new Fault();
      const stored = await store.get(kind, name);
      return stored && kind === 'authority'
        ? { ...stored, value: JSON.stringify(distort(JSON.parse(stored.value))) }
        : stored;
    },
    async put(...args) {
      if (link.fault === 'cut off' || link.fault === 'dies before writing') throw new Fault();
      const version = await store.put(...args);
      if (args[0] === 'authority') link.writes++;
      if (link.fault) throw new Fault();
      return version;
    },
  };
  return link;
}

/** Judged by OpenSSL, and not by the CA's own idea of what it signed. */
function leafOf({ chain, trust }) {
  const leaf = new X509Certificate(chain[0]);
  const top = new X509Certificate(chain.at(-1));
  const roots = trust.roots.map(({ pem }) => new X509Certificate(pem));
  return {
    notAfter: Date.parse(leaf.validTo),
    root: roots.find((root) => top.verify(root.publicKey))?.fingerprint256,
    trusts: roots.map((root) => root.fingerprint256),
  };
}

/** Runs one schedule. Gives the first breach of the invariant, if any, and a count of what happened. */
export async function runSchedule(seed: number, sabotage: Sabotage = {}, damage: Damage = 'none') {
  const random = seeded(seed);
  const dataDir = scratch();
  const seen: Record<string, number> = {};
  const count = (event) => {
    seen[event] = (seen[event] ?? 0) + 1;
  };
  /** By the slowest clock in the mesh. */
  let now = Date.UTC(2030, 0, 1);
  let leaves: ReturnType<typeof leafOf>[] = [];

  async function actor(distort) {
    const self = { ahead: random.between(0, SKEW) };
    const authority = { mode: 'self-signed', signing: seed % 4 === 0 ? 'delegated' : 'direct' };
    const core = await openTestCore({ ...SETTINGS, dataDir, authority }, { clock: () => now + self.ahead });
    const link = linkTo(core.store, distort);
    return Object.assign(self, { link, caContext: { ...core, store: link }, close: core.close });
  }

  const replicas = [];
  for (let n = 0; n < 3; n++) {
    const replica = await actor(sabotage.replica);
    replicas.push(Object.assign(replica, { authority: await openAuthority(replica.caContext) }));
  }
  const job = await actor(sabotage.job);
  const { store } = await openTestCore({ dataDir });
  /** Each run of the job is a new process. It sees no ledger or old keys, which would only make it stop sooner. */
  function newJob() {
    const keys = { ...job.caContext.keys, list: async () => [] };
    return rotationOf({ ...job.caContext, keys, memory: {} }, job.caContext.config.rotation);
  }
  const copies = [[], await copyOf(store)];
  let misconduct: string | undefined;
  const stored = async () => JSON.parse((await store.list('authority'))[0]?.value ?? 'null');

  async function issue() {
    const { authority, link } = random.pick(replicas);
    const ttl = random.pick([HOUR, HOUR, random.between(MINUTE, HOUR)]);
    try {
      leaves.push(leafOf(await authority.issue({ id: WEB, hosts: [], csr, lineage: newLineage(), ttl })));
      count(link.fault ? 'issued while cut off' : 'issued');
      if (authority.forked()) count('issued at a fork');
      if (authority.view().record.epoch < (await stored())?.epoch) count('issued while stale');
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    }
  }

  async function runJob(command: 'step' | 'start' | 'abort') {
    if (!(await stored())) return;
    job.ahead = random.between(0, SKEW);
    job.link.fault =
      random.fraction() < 0.2 ? random.pick(['cut off', 'dies before writing', 'dies after writing']) : undefined;
    try {
      // Two at once, as when cron and a server both find a step due.
      const runs = await Promise.allSettled([newJob()[command](), newJob().step()]);
      for (const run of runs) {
        if (run.status === 'rejected' && !(run.reason instanceof Fault)) throw run.reason;
        if (run.status === 'rejected') count('job died');
        else if (run.value.took) count(`${run.value.took} to ${run.value.record.phase}`);
      }
    } finally {
      job.link.fault = undefined;
    }
  }

  async function follow(replica = random.pick(replicas)) {
    const { authority, caContext, link } = replica;
    const [before, writes] = [authority.view().record, link.writes];
    if (sabotage.forgetful) caContext.memory.held = undefined;
    await authority.followRecord();
    await authority.followSources();
    const { record, trust } = authority.view();
    if (authority.forked()) count('fork');
    if (authority.forked() && link.writes > writes) misconduct ??= 'a replica wrote over a fork';
    if (record.epoch < before.epoch) misconduct ??= 'a replica went back';
    if (trust.roots.some(({ caId }) => before.distrusted.includes(caId))) misconduct ??= 'a distrusted root came back';
  }

  async function restart() {
    const replica = random.pick(replicas);
    const record = await stored();
    // A start stops at a store that is empty, or whose root is distrusted.
    if (!record || record.distrusted.includes(record.current.anchors[0])) return;
    replica.link.fault = undefined;
    replica.caContext = { ...replica.caContext, memory: {} };
    replica.authority = await openAuthority(replica.caContext);
  }

  async function damageStore() {
    const good = random.pick(replicas);
    if (damage === 'repaired') {
      good.link.fault = undefined;
      await follow(good);
    }
    const copy = random.pick([copies[0], ...copies.slice(-3)]);
    await putBack(store, copy);
    count(copy.length === 0 ? 'emptied' : 'rolled back');
    if (damage !== 'repaired') return;
    await follow();
    await follow(good);
  }

  async function emergency() {
    const record = await stored();
    if (!record) return;
    try {
      await newJob().emergency(record.epoch, { keepNew: false });
      count('emergency');
    } catch (error) {
      // A rollback brings back a key name that an emergency has used.
      if (!(error instanceof NeedsOperator)) throw error;
    }
  }

  function cutOffOrHeal() {
    const { link } = random.pick(replicas);
    link.fault = link.fault ? undefined : random.pick(['cut off', 'dies after writing']);
  }

  const actions = [
    [30, issue],
    [20, () => runJob('step')],
    [3, () => runJob('start')],
    [1, () => runJob('abort')],
    [10, follow],
    [damage === 'none' ? 0 : 3, async () => copies.push(await copyOf(store))],
    [damage === 'none' ? 0 : 2, damageStore],
    [damage === 'forks' ? 1 : 0, emergency],
    [2, restart],
    [4, cutOffOrHeal],
    [
      30,
      () => {
        now += random.between(0, 12 * MINUTE);
      },
    ],
  ].flatMap(([weight, action]) => Array(weight).fill(action));

  try {
    for (let step = 0; step < STEPS; step++) {
      await random.pick(actions)();
      leaves = leaves.filter(({ notAfter }) => notAfter >= now);
      if (leaves.some(({ root }) => !root)) misconduct ??= 'a leaf does not chain to the roots that came with it';
      if (damage !== 'forks' && leaves.some(({ root }) => leaves.some(({ trusts }) => !trusts.includes(root)))) {
        misconduct ??= 'a leaf does not chain to the roots that came with another';
      }
      if (misconduct) return { breach: `seed ${seed}, step ${step}: ${misconduct}`, seen };
    }
    return { breach: undefined, seen };
  } finally {
    await Promise.all([job, ...replicas].map(({ close }) => close()));
  }
}
