import { existsSync, readFileSync } from 'node:fs';

// How a process divides its file descriptors, so that no listener can use up those of another, or those of the stores.

const LIMITS_FILE = '/proc/self/limits';
const MAX_PAGE_CONNECTIONS = 1000;
/** The HTTP listener and the federation endpoint. */
const PAGE_LISTENERS = 2;
/** For Node itself, stores, files, and calls to the API server, key stores and upstreams. */
const RESERVE = { least: 64, most: 1024 };

/** The soft limit, which Node raises to the hard limit as it starts. Only Linux tells it. */
export function descriptorLimit(): number {
  const limits = existsSync(LIMITS_FILE) ? readFileSync(LIMITS_FILE, 'utf8') : '';
  return Number(/^Max open files +(\d+)/m.exec(limits)?.[1] ?? Infinity);
}

/** How many connections each listener for pages may hold. */
export function maxPageConnections(descriptors: number = descriptorLimit()): number {
  return Math.min(MAX_PAGE_CONNECTIONS, Math.ceil(descriptors / 16));
}

/** How many the gRPC listener may hold: `configured`, or as many as there are descriptors left for. */
export function maxGrpcConnections(configured: number, descriptors: number = descriptorLimit()): number {
  const reserve = Math.min(RESERVE.most, Math.max(RESERVE.least, Math.ceil(descriptors / 4)));
  return Math.max(1, Math.min(configured, descriptors - reserve - PAGE_LISTENERS * maxPageConnections(descriptors)));
}

export function descriptorWarning(configured: number, descriptors: number = descriptorLimit()): string | undefined {
  const allowed = maxGrpcConnections(configured, descriptors);
  if (allowed === configured) return undefined;
  return (
    `the limit of ${descriptors} open files leaves room for ${allowed} connections, not ${configured}; ` +
    'raise it (ulimit -n, or LimitNOFILE in systemd), or lower limits.connections'
  );
}
