// JSON whose numbers survive: JavaScript's own would round integers above 2^53.

/** JSON that a person typed. It is sent as it was typed. */
export class Verbatim {
  constructor(text) {
    JSON.parse(text);
    this.text = text;
  }
}

/** A number that JavaScript would write differently is kept as `JSON.rawJSON`. */
export function decode(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );
}

export function encode(body) {
  const member = ([name, value]) => `"${name}":${value instanceof Verbatim ? value.text : JSON.stringify(value)}`;
  const given = Object.entries(body).filter(([, value]) => value !== undefined);
  return `{${given.map(member).join(",")}}`;
}

export function toNumber(value) {
  return JSON.isRawJSON(value) ? Number(value.rawJSON) : value;
}
