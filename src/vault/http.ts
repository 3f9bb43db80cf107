import { readFileSync } from 'node:fs';
import * as http from 'node:http';
import * as https from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { readCertificates, writeCertificates } from '../pki/certificate.js';
import { backoff } from '../runtime/backoff.js';
import { readBody, send } from '../runtime/http.js';
import { isNetworkError, outsideCalls } from '../runtime/outside.js';
import { SECOND } from '../runtime/time.js';
import type { VaultSettings } from './settings.js';

const MAX_REPLY = 1024 * 1024;

/** Vault answered, and the answer was no. */
export class VaultError extends Error {
  override readonly name = 'VaultError';

  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export interface VaultRequest {
  readonly method: 'GET' | 'POST' | 'DELETE';
  /** What follows `/v1/`. */
  readonly path: string;
  readonly body?: object;
  readonly token?: string;
}

const errorsSchema = z.object({ errors: z.array(z.string()) });
const replySchema = z.object({ data: z.unknown().optional(), auth: z.unknown().optional() });
export type VaultReply = z.output<typeof replySchema>;

export interface VaultHttp {
  send(request: VaultRequest): Promise<VaultReply>;
  close(): void;
}

/** 503 is a Vault that is sealed or electing a leader. */
function isTransient(error: unknown): boolean {
  return error instanceof VaultError ? [429, 500, 502, 503, 504].includes(error.status) : isNetworkError(error);
}

/** Vault's HTTP API. */
export function vaultHttp({ address, caFile, namespace, timeout }: VaultSettings): VaultHttp {
  const { Agent } = address.startsWith('https:') ? https : http;
  const agent = new Agent({ keepAlive: true });
  const call = outsideCalls(`Vault at ${address}`, { timeout, transient: isTransient });
  /** Names our last write. A performance standby that has not seen it answers 412, and not from stale data. */
  let index: string | undefined;

  async function exchange({ method, path, body, token }: VaultRequest, signal: AbortSignal): Promise<VaultReply> {
    const headers = {
      'content-type': 'application/json',
      'x-vault-request': 'true',
      ...(token && { 'x-vault-token': token }),
      ...(index && { 'x-vault-index': index }),
      ...(namespace && { 'x-vault-namespace': namespace }),
    };
    const ca = caFile && readRoots(caFile);
    const options = { method, headers, agent, ca, signal, body: body && JSON.stringify(body) };
    const response = await send(`${address}/v1/${path}`, options);
    index = response.headersDistinct['x-vault-index']?.[0] ?? index;
    const status = response.statusCode ?? 0;
    const json = jsonOf(await readBody(response, MAX_REPLY));
    if (status === 204) return {};
    const reply = replySchema.safeParse(json);
    if (status === 200 && reply.success) return reply.data;
    // A proxy's 404 must not pass for Vault's word that there is no such key.
    const meaning = status === 404 && !errorsSchema.safeParse(json).success ? 502 : status;
    throw new VaultError(meaning, `Vault answered ${method} ${path} with ${status}: ${reasonOf(status, json)}`);
  }

  async function onceCaughtUp(request: VaultRequest): Promise<VaultReply> {
    const deadline = performance.now() + timeout;
    for (let failures = 1; ; failures++) {
      try {
        return await call((signal) => exchange(request, signal));
      } catch (error) {
        if (!(error instanceof VaultError && error.status === 412)) throw error;
        if (performance.now() >= deadline) {
          // After a restore or a failover, no node may ever reach it.
          index = undefined;
          throw error;
        }
      }
      await sleep(backoff(failures, SECOND / 10, SECOND));
    }
  }

  return {
    send: (outgoing) =>
      onceCaughtUp(outgoing).catch((cause: unknown) => {
        throw cause instanceof VaultError ? cause : new Error(`cannot reach Vault at ${address}`, { cause });
      }),
    close: () => agent.destroy(),
  };
}

/** Read for each call, so that a replaced file is picked up. */
function readRoots(file: string): string {
  try {
    return writeCertificates(readCertificates(readFileSync(file, 'utf8')));
  } catch (cause) {
    throw new Error(`cannot read its caFile ${file}`, { cause });
  }
}

/** Gives undefined for what is not JSON, such as a proxy's error page. */
function jsonOf(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function reasonOf(status: number, json: unknown): string {
  if (status >= 300 && status < 400) return 'a redirect; set address to the active node, or to a load balancer';
  const errors = errorsSchema.safeParse(json).data?.errors;
  if (!errors) return "the reply is not Vault's; check address, and whether it should begin with https";
  return errors.join('; ').replace(/\s+/g, ' ').trim().slice(0, 500) || 'there is nothing at that path';
}
