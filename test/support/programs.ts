import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { scratch } from './directory.js';
import { mustRun, waitFor } from './process.js';

// The integration suite installs the real programs that it runs against. One that cannot be had fails the run.

const HOME = process.env.CASTELLAN_PROGRAMS ?? fileURLToPath(new URL('../../.programs', import.meta.url));
const INSTALL_WAIT = 15 * 60_000;

async function installed(name: string, install: (prefix: string) => Promise<unknown>) {
  const prefix = join(HOME, name.replace(/[^\w.-]+/g, '-'));
  const done = `${prefix}.done`;
  if (existsSync(done)) return prefix;
  const lock = await installLock();
  try {
    if (existsSync(done)) return prefix;
    rmSync(prefix, { recursive: true, force: true });
    mkdirSync(HOME, { recursive: true });
    await install(prefix);
    writeFileSync(done, '');
    return prefix;
  } finally {
    lock.close();
  }
}

/** Test files run side by side, and install in turn. The lock is an abstract socket, so it ends with its process. */
function installLock() {
  const name = `\0castellan-programs-${createHash('sha256').update(HOME).digest('hex')}`;
  return waitFor(async () => {
    const lock = createServer().listen(name);
    await once(lock, 'listening');
    return lock;
  }, INSTALL_WAIT);
}

/** The path of `program`, from a conda-forge package such as `etcd=3.4`. */
export async function fromConda(spec: string, program: string) {
  const prefix = await installed(`conda-${spec}`, (path) =>
    mustRun('micromamba', ['create', '-y', '-q', '-p', path, '-c', 'conda-forge', spec]),
  );
  return join(prefix, 'bin', program);
}

/** The path of `program`, from a Python package such as `name==1.0`. */
export async function fromPython(spec: string, program: string) {
  const prefix = await installed(`python-${spec}`, async (path) => {
    await mustRun('python3', ['-m', 'venv', path]);
    await mustRun(join(path, 'bin', 'pip'), ['install', '--quiet', spec]);
  });
  return join(prefix, 'bin', program);
}

/** The path of `file` in Debian packages. They are unpacked and not installed, so none starts a service. */
export async function fromDebian(packages: string[], file: string) {
  const prefix = await installed(`debian-${packages.join('+')}`, async (path) => {
    mkdirSync(path);
    await mustRun('apt-get', ['download', ...packages], { cwd: path });
    await mustRun('sh', ['-ec', 'for deb in *.deb; do dpkg -x "$deb" .; done'], { cwd: path });
  });
  return join(prefix, file);
}

/** A Java class path, with Maven artifacts such as `group:name:1.0` and all that they depend on. */
export async function fromMaven(artifacts: string[]) {
  const dependencies = artifacts.map((artifact) => {
    const [group, name, version] = artifact.split(':');
    return `<dependency><groupId>${group}</groupId><artifactId>${name}</artifactId><version>${version}</version></dependency>`;
  });
  const pom = `<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>test</artifactId>
    <version>0</version><dependencies>${dependencies.join('')}</dependencies></project>`;
  const prefix = await installed(`maven-${artifacts.join('+')}`, async (path) => {
    mkdirSync(path);
    writeFileSync(join(path, 'pom.xml'), pom);
    await mustRun('mvn', ['-q', '-B', 'dependency:copy-dependencies', '-DoutputDirectory=lib'], { cwd: path });
  });
  return join(prefix, 'lib', '*');
}

/** The path of `program`, built from our own crate in test/NAME. */
export async function fromCargo(name: string, program: string) {
  const target = join(HOME, `cargo-${name}`);
  const cwd = fileURLToPath(new URL(`../${name}`, import.meta.url));
  await mustRun('cargo', ['build', '--quiet', '--locked', '--target-dir', target], { cwd });
  return join(target, 'debug', program);
}

export const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));

/**
 * better-sqlite3's installer takes a prebuilt binary where it can get one, and otherwise compiles for minutes. This
 * offers it the checkout's binary, so every install script still runs.
 */
export async function prebuiltSqlite() {
  const module = join(CHECKOUT, 'node_modules/better-sqlite3');
  const { version } = JSON.parse(readFileSync(join(module, 'package.json'), 'utf8'));
  const name = `better-sqlite3-v${version}-node-v${process.versions.modules}-${process.platform}-${process.arch}.tar.gz`;
  const directory = scratch();
  await mustRun('tar', ['-czf', join(directory, name), '-C', module, 'build/Release/better_sqlite3.node']);
  return { npm_config_better_sqlite3_local_prebuilds: directory };
}

/** The path of the command as it was released at `commit`, built from this repository's history with its own lock file. */
export async function fromRelease(commit: string) {
  const prefix = await installed(`release-${commit}`, async (cwd) => {
    mkdirSync(cwd);
    await mustRun('git', ['archive', '--output', join(cwd, 'source.tar'), commit], { cwd: CHECKOUT });
    await mustRun('tar', ['-xf', 'source.tar'], { cwd });
    const env = { ...process.env, ...(await prebuiltSqlite()) };
    await mustRun('npm', ['ci', '--no-audit', '--no-fund', '--prefer-offline'], { cwd, env });
  });
  return join(prefix, 'dist/src/cli/main.js');
}
