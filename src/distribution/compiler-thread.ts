import { parentPort } from 'node:worker_threads';
import { explain } from '../runtime/errors.js';
import { type Compilation, compilation } from './compile.js';

const calls = compilation();

parentPort?.on('message', ({ name, argument }: { name: keyof Compilation; argument: never }) => {
  try {
    parentPort?.postMessage({ value: calls[name](argument) });
  } catch (error) {
    parentPort?.postMessage({ failure: explain(error) });
  }
});
