/** Markup that is safe to put in a page. Only {@link html} makes it. */
export interface Html {
  readonly markup: string;
}

type Value = string | number | Html | readonly Html[];

/** A template whose strings and numbers are escaped, so that a certificate's subject stays text. */
export function html(template: TemplateStringsArray, ...values: readonly Value[]): Html {
  return { markup: String.raw({ raw: template }, ...values.map(render)) };
}

function render(value: Value): string {
  if (typeof value !== 'object')
    return String(value).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
  return 'markup' in value ? value.markup : value.map(render).join('');
}
