import { hostname, userInfo } from 'node:os';

const MAX_LENGTH = 256;

/** Who runs a command, and from where. The last two come from the environment, which that user controls. */
export interface Operator {
  readonly user: string;
  readonly host: string;
  readonly sudoUser?: string;
  readonly sshClient?: string;
}

export function currentOperator({ SUDO_USER, SSH_CONNECTION, SSH_CLIENT }: NodeJS.ProcessEnv = process.env): Operator {
  const [sshClient] = (SSH_CONNECTION || SSH_CLIENT || '').slice(0, MAX_LENGTH).split(' ');
  const sudoUser = SUDO_USER?.slice(0, MAX_LENGTH);
  return { user: userName(), host: hostname(), sudoUser: sudoUser || undefined, sshClient: sshClient || undefined };
}

/** A container often runs as a user that has a number and no name. */
function userName(): string {
  try {
    return userInfo().username;
  } catch {
    return String(process.geteuid?.());
  }
}
