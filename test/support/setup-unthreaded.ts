import { vi } from 'vitest';
import { sqliteLedger } from '../../src/store/sqlite-ledger.js';
import * as threaded from '../../src/store/sqlite-threaded-ledger.js';

// The unit suite starts hundreds of servers, and a thread takes longer to start than the rest of one.
vi.spyOn(threaded, 'threadedSqliteLedger').mockImplementation(sqliteLedger);
