import { formatDuration } from './time.js';

/** Rejects after `timeout`, or when `outer` aborts, even if `task` takes no notice of the signal that it is given. */
export function withDeadline<T>(
  timeout: number,
  task: (signal: AbortSignal) => Promise<T>,
  outer?: AbortSignal,
): Promise<T> {
  const controller = new AbortController();
  const cancel = (): void => controller.abort(new Error('the call was cancelled'));
  const timer = setTimeout(() => controller.abort(new Error(`it took over ${formatDuration(timeout)}`)), timeout);
  outer?.addEventListener('abort', cancel);
  return new Promise<T>((resolve, reject) => {
    controller.signal.onabort = () => reject(controller.signal.reason);
    if (outer?.aborted) cancel();
    else task(controller.signal).then(resolve, reject);
  }).finally(() => {
    clearTimeout(timer);
    outer?.removeEventListener('abort', cancel);
  });
}
