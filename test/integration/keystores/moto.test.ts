import { beforeAll } from 'vitest';
import { keyStoreContract } from '../../support/keystore-contract.js';
import { replicasOf } from '../../support/keystores.js';
import { servesWithKeyIn } from '../../support/outside-key.js';
import { freePort, launch } from '../../support/process.js';
import { fromConda } from '../../support/programs.js';

let endpoint: string;
const settings = () => ({ type: 'aws-kms', region: 'eu-west-1', endpoint, timeout: '60s' });

beforeAll(async () => {
  const [program, port] = [await fromConda('moto', 'moto_server'), await freePort()];
  endpoint = `http://127.0.0.1:${port}`;
  await launch(program, ['-H', '127.0.0.1', '-p', String(port)]).until(() => fetch(`${endpoint}/moto-api/`));
});

// moto hashes a digest again, so longer messages are tried on the stand-in.
keyStoreContract('moto', replicasOf(settings), { longest: 4096 });
servesWithKeyIn(settings);
