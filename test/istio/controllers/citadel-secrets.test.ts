import { expect, test } from 'vitest';
import { isEnabled } from '../../../src/istio/controllers/citadel-secrets.js';
import { controllerSettings } from '../../../src/istio/controllers/settings.js';

const _ = undefined;

function enabled(override, env, enableNamespacesByDefault) {
  const settings = controllerSettings.parse({ citadelSecrets: { enableNamespacesByDefault } });
  return isEnabled({ 'ca.istio.io/override': override, 'ca.istio.io/env': env }, settings);
}

test.each([
  ['true', 'istio-system', true, true],
  ['true', 'istio-system', false, true],
  ['true', 'other', true, true],
  ['true', 'other', false, true],
  ['true', _, true, true],
  ['true', _, false, true],
  ['false', 'istio-system', true, false],
  ['false', 'istio-system', false, false],
  ['false', 'other', true, false],
  ['false', 'other', false, false],
  ['false', _, true, false],
  ['false', _, false, false],
  [_, 'istio-system', true, true],
  [_, 'istio-system', false, true],
  [_, 'other', true, false],
  [_, 'other', false, false],
  [_, _, true, true],
  [_, _, false, false],
])(
  'with override %s, env %s and default %s, whether a namespace gets Secrets is %s',
  (override, env, byDefault, is) => {
    expect(enabled(override, env, byDefault)).toBe(is);
  },
);

test('an override counts in any case, and is passed over if it is no boolean', () => {
  expect([enabled('True', _, false), enabled('FALSE', _, true)]).toEqual([true, false]);
  expect([enabled('maybe', 'other', true), enabled('', _, true)]).toEqual([false, true]);
});
