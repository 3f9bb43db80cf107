import type { KeyObject } from 'node:crypto';
import { type ClientSettings, createClient } from '../../client/client.js';
import { type CredentialSettings, credentialFor } from '../../client/credentials/credential.js';
import { fetchPinnedRoots } from '../../client/pinned-roots.js';
import { clientIdentityOf, requestSvid, type Svid } from '../../client/svid.js';
import { type Certificate, writeCertificates } from '../../pki/certificate.js';
import { describeKey, KEY_TYPES, type KeyType } from '../../pki/signer.js';
import { trustDomainOf } from '../../pki/spiffe-id.js';
import { looksLikeJoinToken, parseJoinToken } from '../../protocol/join-token.js';
import { explain, Refusal, UsageError } from '../../runtime/errors.js';
import type { Secret } from '../../runtime/settings.js';
import { type Clock, SECOND } from '../../runtime/time.js';
import type { IdentityDirectory } from './directory.js';
import { failover } from './failover.js';
import { installerOf } from './install.js';
import { isNotYetValid } from './validity.js';

export interface EnrolmentSettings {
  readonly servers: readonly string[];
  readonly serverName?: string;
  /** Gives the URL of an HTTP proxy. */
  readonly proxy?: Secret;
  /** The bootstrap credential is one of these two. */
  readonly token?: Secret;
  readonly credential?: CredentialSettings;
  /** The operator's roots for the CA's own certificate, as they are now. */
  caRoots?(): readonly Certificate[];
  readonly keyType?: KeyType;
  readonly ttl?: number;
  readonly signal?: AbortSignal;
  readonly clock: Clock;
}

/** An SVID that is in the files, and how it was obtained. */
export interface Obtained {
  readonly svid: Svid;
  readonly by: 'certificate' | 'join-token' | 'credential' | 'disk';
}

/** A machine's requests to its CA. Each new SVID is on disk before it is returned. */
export interface Enrolment {
  /** By the bootstrap credential. */
  enrol(): Promise<Obtained>;
  /** By `held` or, if the CA refuses that, by the bootstrap credential. */
  renew(held: Svid): Promise<Obtained>;
  /** The `caId`s of roots that the operator's join token or file names, and that have never been in our trust bundle. */
  newRoots(held: Svid): Promise<string[]>;
  /** Makes some other call to the CA. */
  call<T>(held: Svid, call: (connection: ClientSettings) => Promise<T>): Promise<T>;
}

/** The CA's ways of saying that this kind of caller does not renew by certificate. */
const NEEDS_CREDENTIAL = ['not_enrolled', 'credential_missing'];

export function enrolmentOf(settings: EnrolmentSettings, directory: IdentityDirectory): Enrolment {
  const { serverName, token, credential, ttl, signal, clock } = settings;
  const { install } = installerOf(directory, clock);
  const withFailover = failover(settings.servers);
  /** Spares the CA a refusal at each renewal. */
  let credentialFirst = false;
  /** A token that is for another trust domain is not sent a second time. */
  let foreign: { bearer: string; error: Error } | undefined;

  /** A dead address must not use up a short lifetime. */
  function connectionFor(held?: Svid): Pick<ClientSettings, 'serverName' | 'proxy' | 'timeout' | 'signal'> {
    const lifetime = held ? held.chain[0].notAfter - held.chain[0].notBefore : Infinity;
    const timeout = Math.min(30 * SECOND, Math.max(3 * SECOND, lifetime / 10));
    return { serverName, proxy: settings.proxy?.(), signal, timeout };
  }

  /** An old file or token must not bring back a root that the CA has removed, perhaps because its key was stolen. */
  async function trustFor(held?: Svid, pins: readonly string[] = []): Promise<{ roots: string; newPins: string[] }> {
    const removed = held ? await directory.removedRoots() : [];
    const own = settings.caRoots?.() ?? [];
    const roots = [...(held?.roots ?? []), ...own.filter(({ caId }) => !removed.includes(caId))];
    const known = [...removed, ...roots.map(({ caId }) => caId)];
    // A first enrolment goes by the roots that the operator names, if any, and by no others.
    const newPins = !held && own.length > 0 ? [] : pins.filter((pin) => !known.includes(pin));
    return { roots: writeCertificates(roots), newPins };
  }

  async function request(connection: ClientSettings, key: KeyObject, bearer?: string): Promise<Svid> {
    const client = createClient(connection);
    return requestSvid(client, key, { token: bearer, ttl }).finally(client.close);
  }

  async function tokenFor(key: KeyObject): Promise<string> {
    const text = token?.().trim() ?? (credential && (await credentialFor(credential, key)).token);
    if (!text) throw new UsageError('give a token with --token, --token-file or CASTELLAN_TOKEN, or a --credential');
    if (looksLikeJoinToken(text) && !parseJoinToken(text))
      throw new UsageError('this is not a whole join token; copy it again');
    return text;
  }

  async function byCredential(newKey: KeyObject, held?: Svid): Promise<Obtained> {
    // Anyone on an instance can read its document, so the CA takes that only with a key that it has seen there.
    // A join token that was spent on a certificate that is not valid yet works again with that certificate's key.
    const key = held && (credential?.type === 'aws-instance' || isNotYetValid(held, clock())) ? held.key : newKey;
    if (credential && credential.type !== 'token-file' && !held && !settings.caRoots)
      throw new UsageError(`the ${credential.type} credential needs the CA's roots; name them with --ca-file`);
    const bearer = await tokenFor(key);
    if (foreign?.bearer === bearer) throw foreign.error;
    const pins = parseJoinToken(bearer)?.pins;
    const { roots, newPins } = await trustFor(held, pins);
    if (roots === '' && !pins) {
      throw new UsageError(
        'this is not a whole join token; copy it again or, for another kind of token, name the roots with --ca-file',
      );
    }
    const connection = connectionFor(held);
    const svid = await withFailover(async (server) => {
      const pinned = newPins.length > 0 ? await fetchPinnedRoots(server, newPins, connection) : '';
      return request({ ...connection, server, roots: roots + pinned }, key, bearer);
    });
    if (held && trustDomainOf(svid.id) !== trustDomainOf(held.id)) {
      const message = `the credential is for ${svid.id}, but this machine is in trust domain ${trustDomainOf(held.id)}; check the CA's address and the token or, to move the machine, stop the agent and run castellan enroll on ${directory.directory} with that token`;
      foreign = { bearer, error: new Error(message) };
      throw foreign.error;
    }
    if (pins) credentialFirst = false;
    return { svid: await install(svid, pins), by: pins ? 'join-token' : 'credential' };
  }

  async function byCertificate(key: KeyObject, held: Svid): Promise<Obtained> {
    const identity = clientIdentityOf(held);
    const svid = await call(held, (connection) => request({ ...connection, identity }, key));
    return { svid: await install(svid), by: 'certificate' };
  }

  async function call<T>(held: Svid, task: (connection: ClientSettings) => Promise<T>): Promise<T> {
    const { roots } = await trustFor(held);
    return withFailover((server) => task({ ...connectionFor(held), server, roots }));
  }

  async function tokenPins({ key }: Svid): Promise<readonly string[]> {
    if (!token && credential?.type !== 'token-file') return [];
    return parseJoinToken(await tokenFor(key).catch(() => ''))?.pins ?? [];
  }

  /** After an emergency rotation no root of ours authenticates the CA, and only a new join token can pin one. */
  async function hasNewJoinToken(held: Svid): Promise<boolean> {
    return (await trustFor(held, await tokenPins(held))).newPins.length > 0;
  }

  return {
    call,
    async newRoots(held) {
      const known = [...held.roots.map(({ caId }) => caId), ...(await directory.removedRoots())];
      const named = [...(await tokenPins(held)), ...(settings.caRoots?.() ?? []).map(({ caId }) => caId)];
      return named.filter((caId) => !known.includes(caId));
    },
    enrol: async () => byCredential(await directory.nextKey(settings.keyType)),
    async renew(held) {
      const keyType = settings.keyType ?? KEY_TYPES.find((type) => type === describeKey(held.key)) ?? 'P-256';
      const key = await directory.nextKey(keyType, held.key);
      try {
        return await (credentialFirst ? byCredential : byCertificate)(key, held);
      } catch (error) {
        const triedCredential = credentialFirst;
        credentialFirst = false;
        if (triedCredential || !(error instanceof Refusal) || !(token ?? credential)) throw error;
        const canFallBack =
          error.kind === 'unauthenticated' || (error.reason === 'unreachable' && (await hasNewJoinToken(held)));
        if (!canFallBack) throw error;
        credentialFirst = NEEDS_CREDENTIAL.includes(error.reason);
        return byCredential(key, held).catch((cause: unknown) => {
          credentialFirst = false;
          throw new Error(`${explain(error)}; nor did the first credential work`, { cause });
        });
      }
    },
  };
}
