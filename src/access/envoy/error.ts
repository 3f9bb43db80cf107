import { NeedsOperator } from '../../runtime/errors.js';
import { formatLocation, type Location, locate } from '../location.js';
import type { Place } from '../model/mesh.js';

/** Something that Envoy on a machine cannot enforce as it is written. */
export class CompileError extends NeedsOperator {
  readonly location: Location;

  /** `fault` continues a sentence that starts with the resource's name. */
  constructor(place: Place, fault: string, options?: ErrorOptions) {
    const location = locate(place);
    super(`${formatLocation(location)}: ${location.resource} ${fault}`, options);
    this.location = location;
  }
}
