import { localAdmin } from '../../../src/admin/operations.js';
import { connectAdmin } from '../../../src/client/admin.js';
import { writeCertificates } from '../../../src/pki/certificate.js';
import { writePrivateKey } from '../../../src/pki/signer.js';
import { scratch } from '../../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../../support/embedded.js';

export const id = (path: string) => `spiffe://cluster.local/${path}`;

export const ROLES = [
  { id: id('ops/viewer'), role: 'viewer' },
  { id: id('ops/enroller'), role: 'enroller', within: [id('vm/*')] },
  { id: id('ops/operator'), role: 'operator' },
];

export const identityOf = ({ key, chain }) => ({ key: writePrivateKey(key), chain: writeCertificates(chain) });

/** A running CA, with `local` for commands on its store. */
export async function startFleetCa(settings = {}, reloaded = {}) {
  const all = { dataDir: scratch(), admin: { roles: ROLES }, ...settings };
  const clock = movableClock();
  const ca = await startEmbedded(all, { clock }, reloaded);
  const core = await openTestCore(all, { clock });
  const local = localAdmin(core);

  function callerWith(identity?: object) {
    return async (operation: string, input = {}) => {
      const connection = connectAdmin({ server: ca.address, roots: ca.roots(), identity });
      return connection.call(operation, input).finally(connection.close);
    };
  }

  /** A new machine with this ID, and its way to call the admin service. */
  async function enrol(path: string, ttl?: number) {
    const { token, name: tokenName } = await local('token create', { id: id(path) });
    const svid = await ca.request({ token, ttl });
    const { serial } = svid.chain[0];
    const identity = identityOf(svid);
    return { id: svid.id, name: serial.slice(10, 24), serial, tokenName, identity, call: callerWith(identity) };
  }

  const calls = () => ca.audited('admin').filter(({ requestId }) => requestId);
  return { ...ca, clock, core, local, enrol, callerWith, calls };
}

/** `done`, the reason of a refusal, or the message of a failure. */
export const outcomeOf = (call: Promise<unknown>) =>
  call.then(
    () => 'done',
    (error) => error.reason ?? error.message,
  );
