import { seeded } from '../support/random.js';
import * as m from './manifests.js';

/**
 * A mesh like a large company's: teams of `teamSize` workloads, each with a Service, and two policies for every five
 * workloads. Of every ten teams one is PERMISSIVE, one is ambient behind a waypoint and one is outside the mesh, so
 * some of the rules are mistakes.
 */
export function largeMesh(workloads: number, teamSize = 50) {
  const { between, fraction } = seeded(1);
  const teams = Math.ceil(workloads / teamSize);
  const anyCaller = () => m.principal(`app-${between(0, teamSize - 1)}`, `team-${between(0, teams - 1)}`);

  function policiesFor(team: number, index: number, isAmbient: boolean) {
    const id = `team-${team}/app-${index}`;
    const attachment = isAmbient ? m.onService(`app-${index}`) : m.on(`app-${index}`);
    if (index === 0) return m.mode(team % 10 === 0 ? 'PERMISSIVE' : 'STRICT', `team-${team}/default`);
    if (index === 1) return m.tokens(id, { ...attachment, jwtRules: [{ issuer: m.ISSUER }] });
    const ports = [isAmbient ? '80' : '8080'];
    if (index === 2)
      return m.authorization(id, {
        ...attachment,
        action: 'DENY',
        rules: [{ ...m.from({ namespaces: [`team-${between(0, teams - 1)}`] }), ...m.to({ ports }) }],
      });
    const rules = [
      {
        ...m.from({ principals: [anyCaller(), anyCaller(), anyCaller()] }),
        ...m.to({ methods: ['GET', 'POST'], paths: ['/api/*'] }),
      },
      m.from({ namespaces: [`team-${team}`] }),
    ];
    return m.authorization(id, { ...attachment, rules });
  }

  return Array.from({ length: teams }, (_, team) => {
    const isAmbient = team % 10 === 1;
    const labels = isAmbient ? { ...m.AMBIENT, 'istio.io/use-waypoint': 'waypoint' } : team % 10 === 9 ? {} : m.SIDECAR;
    const members = Array.from({ length: teamSize }, (_, index) => {
      const id = `team-${team}/app-${index}`;
      return [
        m.deployment(id, { labels: { version: 'v1' }, ports: [{ name: 'http', containerPort: 8080 }] }),
        m.service(id, index % 5 === 4 ? [m.HTTP, m.TCP] : [m.HTTP]),
        index < teamSize * 0.4 ? policiesFor(team, index, isAmbient) : [],
        index % 10 === 3
          ? m.clientTls(fraction() < 0.1 ? 'DISABLE' : 'ISTIO_MUTUAL', id, { host: `app-${index}` })
          : [],
      ];
    });
    return [m.namespace(`team-${team}`, labels), isAmbient ? m.waypoint(`team-${team}/waypoint`) : [], members];
  }).flat(4);
}
