import { expect, test } from 'vitest';
import { compilation } from '../../src/distribution/compile.js';
import { trackMachines } from '../../src/distribution/machines.js';
import { idOf } from './manifests.js';

const id = idOf('web');
const compiled = (workload: string) => ({ workload, id, config: { version: 'v1', json: workload } });
const requestOf = (workload: string) => ({ workload, version: '', detail: '' });

test('machines that share an identity are told apart by name', () => {
  const machines = trackMachines(Date.now);
  machines.publish([compiled('shop/a'), compiled('shop/b')]);
  machines.publish([compiled('shop/a'), { workload: 'shop/b', id, problem: 'broken' }]);
  expect(['shop/a', 'shop/b', 'shop/c', ''].map((name) => machines.answer({ id }, requestOf(name)))).toMatchObject([
    { config: 'shop/a', problem: '' },
    { config: 'shop/b', problem: 'broken' },
    { config: '', problem: expect.stringContaining('no WorkloadEntry named shop/c') },
    { config: '', problem: expect.stringContaining('several WorkloadEntries') },
  ]);
});

test('a compiler that has lost its mesh fails, and does not say that there are no machines', () => {
  expect(() => compilation().compileFrom(0, new Map())).toThrow('the compiler was restarted');
});
