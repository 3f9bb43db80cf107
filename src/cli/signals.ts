const SIGNALS = ['SIGTERM', 'SIGINT'] as const;

/** Resolves when we are asked to stop. A second signal then ends the process at once, as it would by default. */
export function untilSignal(): Promise<NodeJS.Signals> {
  return new Promise((resolve) => {
    function onSignal(signal: NodeJS.Signals): void {
      for (const name of SIGNALS) process.off(name, onSignal);
      resolve(signal);
    }
    for (const name of SIGNALS) process.on(name, onSignal);
  });
}

/**
 * Runs work that must tidy up after itself. A signal aborts it and, once it has ended, ends the process as it would
 * have by default. A second signal does not wait.
 */
export async function interruptibly<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const names = [...SIGNALS, 'SIGHUP'];
  const controller = new AbortController();
  function stopListening(): void {
    for (const name of names) process.off(name, onSignal);
  }
  function onSignal(signal: NodeJS.Signals): void {
    stopListening();
    controller.abort(new Error(`stopped by ${signal}`));
    process.once('beforeExit', () => process.kill(process.pid, signal));
  }
  for (const name of names) process.on(name, onSignal);
  return work(controller.signal).finally(stopListening);
}

let heldHangup = false;
function hold(): void {
  heldHangup = true;
}

/** Keeps SIGHUP from ending the process, until `onHangup` or `releaseHangups` says what it means. */
export function holdHangups(): void {
  process.on('SIGHUP', hold);
}

/** Runs `task` at each SIGHUP, and now if one has been held. */
export function onHangup(task: () => void): void {
  process.on('SIGHUP', task).off('SIGHUP', hold);
  if (heldHangup) task();
}

/** Lets SIGHUP end the process again, as it should end a command whose terminal has closed. */
export function releaseHangups(): void {
  process.off('SIGHUP', hold);
  if (heldHangup) process.kill(process.pid, 'SIGHUP');
}
