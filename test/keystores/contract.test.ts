import { fileKeyStore } from '../../keystores/file.js';
import { scratch } from '../support/directory.js';
import { keyStoreContract } from '../support/keystore-contract.js';

const directory = scratch();
keyStoreContract('a directory', () => fileKeyStore({ directory }), { imports: true });
