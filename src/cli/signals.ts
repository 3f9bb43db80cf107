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
