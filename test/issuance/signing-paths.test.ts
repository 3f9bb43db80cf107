import { expect, test } from 'vitest';
import { sourcesWith } from '../support/sources.js';

test('only policy makes an approved request', () => {
  expect(sourcesWith(/\bas Approved\b|<Approved>/)).toEqual(['src/issuance/policy.ts']);
});

test('nothing outside ca/ calls an issuer directly', () => {
  expect(sourcesWith(/(?<!authority)\.issue\(/).filter((file) => !file.startsWith('src/ca/'))).toEqual([]);
});

test("only the server's own certificate is issued without policy", () => {
  expect(sourcesWith(/\.issueServing\(/)).toEqual(['src/server/serving-certificate.ts']);
});
