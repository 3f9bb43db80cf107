import { expect, test } from 'vitest';
import { sourcesWith } from '../support/sources.js';

test('only policy makes an approved request', () => {
  expect(sourcesWith(/\bas Approved\b|<Approved>/)).toEqual(['src/issuance/policy.ts']);
});

test("only the server's own certificate is issued without policy", () => {
  expect(sourcesWith(/\.issueServing\(/)).toEqual(['src/server/serving-certificate.ts']);
});
