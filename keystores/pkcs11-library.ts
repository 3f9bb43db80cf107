import { spawn } from 'node:child_process';
import { createRequire } from 'node:module';

/** A vendor's PKCS#11 library, loaded in a process of its own. */
export interface Library {
  /** Calls a method of pkcs11js. One call at a time. */
  invoke<T = void>(method: string, ...args: unknown[]): Promise<T>;
  /** Ends the process, whatever it is doing. */
  close(): void;
}

/** A call that the library refused, or did not survive. */
export class Pkcs11Failure extends Error {
  override readonly name = 'Pkcs11Failure';

  constructor(
    method: string,
    /** Such as `CKR_PIN_INCORRECT`. */
    readonly reason: string,
  ) {
    super(`${method} failed with ${reason}`);
  }
}

export const LIBRARY_ENDED = 'the end of its process';

const HOST = `
  let library;
  process.on('message', ({ method, args }) => {
    try {
      library ??= new (require(process.argv[1]).PKCS11)();
      process.send({ result: library[method](...args) });
    } catch (error) {
      process.send({ failure: error.message });
    }
  });
  process.on('disconnect', () => process.exit());
`;

function findBinding(): string {
  try {
    return createRequire(import.meta.url).resolve('pkcs11js');
  } catch {
    throw new Error(
      'the pkcs11 key store needs the optional package pkcs11js; install Castellan again without --omit=optional, on a machine with a C++ compiler, make and Python',
    );
  }
}

/**
 * PKCS#11 calls block and have no timeout. In this process, a network HSM that hung would stop the CA, and a library
 * that crashed would take it down. A child process can be killed and replaced.
 */
export function startLibrary(): Library {
  const child = spawn(process.execPath, ['--input-type=commonjs', '--eval', HOST, findBinding()], {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    serialization: 'advanced',
  });
  let answer = (_reply: { result?: unknown; failure?: string }): void => {};
  const ended = (): void => answer({ failure: LIBRARY_ENDED });
  child.on('message', (reply: object) => answer(reply));
  child.on('error', ended).on('disconnect', ended);
  child.unref();
  child.channel?.unref();

  return {
    invoke: <T>(method: string, ...args: unknown[]) =>
      new Promise<T>((resolve, reject) => {
        answer = ({ result, failure }) =>
          failure === undefined ? resolve(result as T) : reject(new Pkcs11Failure(method, failure));
        child.send({ method, args });
      }),
    close: () => void child.kill('SIGKILL'),
  };
}
