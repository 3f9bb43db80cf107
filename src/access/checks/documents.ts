import type { Problem } from '../model/mesh.js';
import type { Check, Severity } from './check.js';

// What is found while the input is read. Each of these only reports it.

function reporting(type: Problem['type'], severity: Severity, remedy: string): Check['run'] {
  return ({ problems }) =>
    problems
      .filter((problem) => problem.type === type)
      .map(({ message, ...place }) => ({ severity, place, message: `${place.resource.id}: ${message}`, remedy }));
}

export const unreadable: Check = {
  code: 'unreadable-document',
  title: 'A document is not valid YAML or JSON',
  run: reporting(
    'syntax',
    'error',
    'Correct the syntax. If this is a template, render it first, as with `helm template`.',
  ),
};

export const unknownField: Check = {
  code: 'unknown-field',
  title: 'A field is misspelt or wrongly indented',
  run: reporting(
    'unknown-field',
    'error',
    'Correct its name or indentation. The API server refuses it or drops it, and a rule without it is wider.',
  ),
};

export const invalid: Check = {
  code: 'invalid-resource',
  title: 'Istio or Kubernetes would refuse a resource',
  run: reporting(
    'invalid',
    'error',
    'Correct it. Until then it cannot be applied, and verdicts in its reach are unknown.',
  ),
};

export const duplicate: Check = {
  code: 'duplicate-resource',
  title: 'Two different objects have one name',
  run: reporting('duplicate', 'info', 'If both are meant to apply, rename one. The later is the one that was checked.'),
};
