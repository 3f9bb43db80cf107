import { workerData } from 'node:worker_threads';
import { lazy } from '../runtime/once.js';
import { answerCalls, notify } from '../runtime/thread.js';
import { openLedgerTable } from './sqlite-ledger-table.js';

answerCalls(lazy(() => openLedgerTable(workerData, notify)));
