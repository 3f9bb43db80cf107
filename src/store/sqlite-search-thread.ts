import { workerData } from 'node:worker_threads';
import { answerCalls } from '../runtime/thread.js';
import { openReadOnly } from './sqlite-database.js';
import { ledgerSearches } from './sqlite-ledger-table.js';

// The connection closes with the thread.
answerCalls(() => ledgerSearches(openReadOnly(workerData)));
