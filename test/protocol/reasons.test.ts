import { readFileSync } from 'node:fs';
import { status } from '@grpc/grpc-js';
import { expect, test } from 'vitest';
import { STATUS_OF } from '../../src/protocol/grpc-status.js';
import { REASONS } from '../../src/protocol/reasons.js';
import { sourcesWith } from '../support/sources.js';

const catalogue = Object.entries(REASONS).flatMap(([kind, reasons]) => reasons.map((reason) => ({ kind, reason })));

test('the docs list every reason code under its status, and no other code', () => {
  const sections = readFileSync('docs/reference/refusals.md', 'utf8').split(/^## /m).slice(1);
  const documented = sections.flatMap((section) =>
    [...section.matchAll(/^\| `(\w+)` \| \S/gm)].map(([, reason]) => `${section.split('\n')[0]} ${reason}`),
  );
  expect(documented.sort()).toEqual(catalogue.map(({ kind, reason }) => `${status[STATUS_OF[kind]]} ${reason}`).sort());
});

test('each code has one kind, and is in use', () => {
  expect(new Set(catalogue.map(({ reason }) => reason)).size).toBe(catalogue.length);
  expect(catalogue.filter(({ reason }) => sourcesWith(new RegExp(`'${reason}'`)).length < 2)).toEqual([]);
});

test("our own code calls Refusal's constructor only to pass a code on, or from below the catalogue", () => {
  expect(sourcesWith(/^(?!\s*\*).*new Refusal\(/m)).toEqual([
    'src/ca/issuers/forwarding-issuer.ts',
    'src/client/refusal.ts',
    'src/protocol/reasons.ts',
    'src/runtime/queue.ts',
  ]);
  const inQueue = [...readFileSync('src/runtime/queue.ts', 'utf8').matchAll(/new Refusal\('(\w+)', '(\w+)'/g)];
  expect(inQueue).toHaveLength(2);
  for (const [, kind, reason] of inQueue) expect(catalogue).toContainEqual({ kind, reason });
});
