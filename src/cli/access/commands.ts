import { type Command, Option } from 'commander';
import { jsonOption } from '../options.js';
import { address, claim, header, path } from './call-options.js';
import { addAccessStatus } from './status.js';

// Only the flags are here. What they run is loaded when it is asked for, so that no other command pays for it.
const actions = () => import('./actions.js');

const INPUTS = 'files, directories, - for standard input, or cluster:[CONTEXT]';

function subcommand(access: Command, name: string, description: string): Command {
  return access
    .command(name)
    .description(description)
    .option('-n, --namespace <name>', 'for objects that name none', 'default')
    .option('--kubeconfig <file>', 'for a cluster: input (default: $KUBECONFIG, or ~/.kube/config)')
    .addOption(jsonOption());
}

export function addAccess(program: Command): void {
  const access = program.command('access').description("explain, check and compare a mesh's security policy");

  subcommand(access, 'explain', 'say what becomes of one call, step by step')
    .argument('[input...]', INPUTS)
    .requiredOption('--from <caller>', 'a workload as NAMESPACE/NAME, a SPIFFE ID, or "outside"')
    .requiredOption('--to <target>', 'NAMESPACE/SERVICE:PORT, or pod:NAMESPACE/WORKLOAD:PORT')
    .option('--method <method>', "the request's method")
    .option('--path <path>', "the request's path", path)
    .option('--header <name=value>', 'a header of the request; may be repeated', header)
    .option('--only-headers', 'the request has no other headers')
    .option('--claim <name=value>', "a claim of the request's token; may be repeated", claim)
    .option('--source-ip <address>', "the caller's address", address)
    .option('--remote-ip <address>', "the original client's address", address)
    .option('--sni <name>', 'the server name in the TLS handshake')
    .addOption(new Option('--tcp', 'the call is not HTTP').conflicts(['method', 'path', 'header', 'claim']))
    .action(async (inputs, options) => (await actions()).explain(inputs, options));

  subcommand(access, 'check', 'find mistakes; with --config, also identities that the CA has never issued')
    .argument('[input...]', INPUTS)
    .addOption(new Option('--sarif', 'print SARIF').conflicts('json'))
    .action(async (inputs, options, command) => (await actions()).check(inputs, options, command));

  subcommand(access, 'matrix', 'show who can reach what')
    .argument('[input...]', INPUTS)
    .addOption(
      new Option('--html [file]', 'write a self-contained page, by default to standard output').conflicts('json'),
    )
    .action(async (inputs, options) => (await actions()).matrix(inputs, options));

  subcommand(access, 'diff', 'show which calls a change opens or breaks')
    .argument('<old>', 'a file, a directory, - for standard input, or cluster:[CONTEXT]')
    .argument('<new>', 'the same')
    .option('--on-top', 'NEW is applied on top of OLD, as by kubectl apply')
    .action(async (old, current, options) => (await actions()).diff(old, current, options));

  subcommand(access, 'compile', "write the config with which Envoy enforces a machine's policy")
    .argument('[input...]', INPUTS)
    .requiredOption('--workload <name>', 'a WorkloadEntry, as NAMESPACE/NAME')
    .requiredOption('--sds-socket <path>', "the agent's SDS socket on that machine")
    .requiredOption('--out <directory>', 'where to write envoy.json')
    .action(async (inputs, options) => (await actions()).compile(inputs, options));

  subcommand(access, 'convert', "write Istio's old policy kinds and Mixer's checks as current ones")
    .argument('[input...]', INPUTS)
    .action(async (inputs, options) => (await actions()).convert(inputs, options));

  addAccessStatus(access);
}
