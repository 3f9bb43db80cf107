import type { BoundedCall } from './keystore.js';
import { LIBRARY_ENDED, type Library, Pkcs11Failure, startLibrary } from './pkcs11-library.js';

export interface TokenOptions {
  /** The path of the vendor's library. */
  readonly module: string;
  /** The token's label. Slot numbers change. */
  readonly token: string;
  readonly pin: () => string;
  /** Must run one call at a time, as a session does. */
  readonly call: BoundedCall;
}

/** Calls a PKCS#11 function whose first argument is the session. */
export type Session = Library['invoke'];

export interface Token {
  /** Runs `task` logged in. If the session or a handle is lost, it logs in again and runs it again. */
  use<T>(task: (session: Session) => Promise<T>, limits?: { attempts: number; timeout: number }): Promise<T>;
  /** Like `use`, after a new login. Only then does a YubiHSM show the long IDs and labels of keys that others made. */
  useAfresh<T>(task: (session: Session) => Promise<T>): Promise<T>;
  close(): void;
}

interface Connection {
  readonly library: Library;
  readonly session: Promise<Session>;
}

const CKF_OS_LOCKING_OK = 0x2;
const CKF_RW_SERIAL_SESSION = 0x6;
const CKF_USER_PIN_FINAL_TRY = 0x2_0000;
const CKU_USER = 1;

const SESSION_LOST = /^CKR_(SESSION_|DEVICE_|TOKEN_NOT_PRESENT|USER_NOT_LOGGED_IN|GENERAL_ERROR|FUNCTION_FAILED)/;

const isSessionLost = (error: unknown): boolean =>
  error instanceof Pkcs11Failure && (error.reason === LIBRARY_ENDED || SESSION_LOST.test(error.reason));

/** Another replica may destroy a spare key between our finding it and our reading it. */
const isHandleLost = (error: unknown): boolean =>
  error instanceof Pkcs11Failure && /^CKR_(OBJECT|KEY)_HANDLE_INVALID/.test(error.reason);

export function connectToken({ module, token, pin, call }: TokenOptions): Token {
  let current: Connection | undefined;
  let refusedPin: string | undefined;

  async function findToken({ invoke }: Library): Promise<{ slot: Buffer; flags: number }> {
    const tokens = [];
    for (const slot of await invoke<Buffer[]>('C_GetSlotList', true)) {
      const { label, flags } = await invoke<{ label: string; flags: number }>('C_GetTokenInfo', slot);
      tokens.push({ slot, flags, label: label.replace(/[ \0]+$/, '') });
    }
    const [found, another] = tokens.filter(({ label }) => label === token);
    if (another) throw new Error(`several PKCS#11 tokens are labelled "${token}"; give each a label of its own`);
    if (found) return found;
    const labels = tokens.flatMap(({ label }) => (label ? [`"${label}"`] : []));
    throw new Error(`${module} has no token labelled "${token}"; it has ${labels.join(', ') || 'none'}`);
  }

  async function initialize({ invoke }: Library): Promise<void> {
    await invoke('load', module).catch((cause: unknown) => {
      throw isSessionLost(cause) ? cause : new Error(`cannot load the PKCS#11 module ${module}`, { cause });
    });
    await invoke('C_Initialize', { flags: CKF_OS_LOCKING_OK });
  }

  /** A few wrong PINs lock a token, for everyone who uses it. So none is tried twice, and the last try is left. */
  async function logIn(library: Library): Promise<Session> {
    const { invoke } = library;
    const { slot, flags } = await findToken(library);
    if (flags & CKF_USER_PIN_FINAL_TRY) {
      throw new Error(`one more wrong PIN would lock token "${token}"; log in once with the vendor's tool`);
    }
    const handle = await invoke<Buffer>('C_OpenSession', slot, CKF_RW_SERIAL_SESSION);
    const tried = pin();
    await invoke('C_Login', handle, CKU_USER, tried).catch((error: Pkcs11Failure) => {
      if (error.reason === 'CKR_USER_ALREADY_LOGGED_IN') return;
      if (!/^CKR_PIN_(INCORRECT|INVALID|LEN_RANGE)/.test(error.reason)) throw error;
      refusedPin = tried;
      throw wrongPin();
    });
    return (method, ...args) => invoke(method, handle, ...args);
  }

  const wrongPin = (): Error => new Error(`PKCS#11 token "${token}" refuses the PIN; correct keystore.pin`);

  function connect(): Connection {
    if (refusedPin === pin()) throw wrongPin();
    const library = startLibrary();
    return { library, session: initialize(library).then(() => logIn(library)) };
  }

  /** Closing the only session logs out. To kill the library instead would hold one of an HSM's few sessions open. */
  function reconnect({ library, session }: Connection): Connection {
    return { library, session: session.then((old) => old('C_CloseSession')).then(() => logIn(library)) };
  }

  function drop(connection = current): void {
    connection?.library.close();
    if (current === connection) current = undefined;
  }

  const using =
    (afresh: boolean): Token['use'] =>
    (task, limits) =>
      call(
        async (signal) => {
          if (current && afresh) current = reconnect(current);
          current ??= connect();
          const connection = current;
          signal.addEventListener('abort', () => drop(connection));
          let session: Session | undefined;
          try {
            session = await connection.session;
            return await task(session);
          } catch (error) {
            // A session may be left in the middle of an operation, and only a new one is sure to be clean.
            if (!session || error instanceof Pkcs11Failure) drop(connection);
            throw error;
          }
        },
        { transient: (error) => isSessionLost(error) || isHandleLost(error), ...limits },
      );

  return { use: using(false), useAfresh: using(true), close: () => drop() };
}
