// A form from a JSON Schema. What has no field of its own is typed as JSON; the server checks it all.
import { exactNumber, parseExact } from "./exact.js";

const HINTS = {
  lines: "one a line",
  json: "as JSON",
  any: "JSON or plain text",
  integer: "a whole number",
  number: "a number",
};
const SHAPING = ["type", "anyOf", "oneOf", "allOf", "$ref", "items", "properties"];
const own = (draft, name) => (draft && Object.hasOwn(draft, name) ? draft[name] : undefined);
const isBlank = (draft) => (typeof draft === "object" ? Object.values(draft).every(isBlank) : !draft?.trim());
const choiceText = (choice) => (typeof choice === "string" ? choice : JSON.stringify(choice));

/** The field for a schema: its `kind`, whether it is `nullable`, and its `choices` or inner `fields`. */
function fieldOf(schema, root = schema, followed = []) {
  const inner = (part) => fieldOf(part ?? {}, root, followed);
  const { $ref, description } = schema;
  if ($ref?.startsWith("#") && !followed.includes($ref)) {
    const target = $ref.split("/").slice(1).reduce(own, root);
    if (target) return fieldOf({ ...target, ...schema, $ref: target.$ref }, root, [...followed, $ref]);
  }
  const options = schema.anyOf ?? schema.oneOf ?? (schema.allOf?.length === 1 ? schema.allOf : undefined);
  if (options && !schema.properties) {
    const others = options.filter((option) => option.type !== "null").map(inner);
    const nullable = others.length < options.length;
    if (others.length === 1)
      return { ...others[0], nullable: nullable || others[0].nullable, ...(description && { description }) };
    if (others.length && others.every((other) => other.choices))
      return { kind: "choice", choices: others.flatMap((other) => other.choices), nullable, description };
  }
  const types = [schema.type ?? []].flat();
  const [type, second] = types.filter((each) => each !== "null");
  const field = (kind, more) => ({ kind, nullable: types.includes("null"), description, ...more });
  if (schema.const !== undefined) return field("const", { choices: [schema.const] });
  if (Array.isArray(schema.enum))
    return field("choice", { choices: schema.enum, nullable: schema.enum.includes(null) });
  if (second) return field(types.includes("string") ? "any" : "json");
  if (type === "boolean") return field("choice", { choices: [true, false] });
  const required = Array.isArray(schema.required) ? schema.required : [];
  const names = [...new Set([...Object.keys(schema.properties ?? {}), ...required])];
  if ((type ?? "object") === "object" && names.length) {
    const fields = names.map((name) => [
      name,
      inner(own(schema.properties, name) ?? schema.additionalProperties),
      required.includes(name),
    ]);
    return field("object", { fields });
  }
  if (type === "array") {
    const { kind, choices } = inner(schema.items);
    const texts = choices ? choices.every((choice) => typeof choice === "string") : kind === "string";
    return field(texts ? "lines" : "json", { among: choices });
  }
  if (["string", "number", "integer"].includes(type)) return field(type);
  return field(SHAPING.some((key) => schema[key] !== undefined) ? "json" : "any");
}

/** `draft` is the text of a field, or an object of drafts. */
export function Fields({ schema, required = false, ...rest }) {
  const field = fieldOf(schema);
  const saysMore = Object.keys(schema).some((key) => key !== "type" && key !== "description");
  return (
    <>
      <Field field={field} required={required} bare {...rest} />
      {(saysMore || field.kind === "json") && (
        <details open={field.kind === "json"}>
          <summary class="dim">Schema</summary>
          <pre class="code" tabindex="0">
            {JSON.stringify(schema, null, 2)}
          </pre>
        </details>
      )}
    </>
  );
}

function Field({ field, label, draft, change, required, bare }) {
  const { kind, nullable, choices, among, description } = field;
  if (kind === "const") return null;
  const needed = required && !nullable;
  if (kind === "object") {
    const fields = field.fields.map(([name, inner, innerRequired]) => (
      <Field
        key={name}
        field={inner}
        label={name}
        required={innerRequired && (needed || !isBlank(draft))}
        draft={own(draft, name)}
        change={(value) => change({ ...draft, [name]: value })}
      />
    ));
    if (bare) return fields;
    return (
      <fieldset>
        <legend>{label}</legend>
        {fields}
      </fieldset>
    );
  }
  const input = {
    value: draft ?? "",
    required: needed && kind !== "lines",
    onInput: (e) => change(e.target.value),
  };
  const hints = [
    required ? nullable && "blank for none" : "optional",
    HINTS[kind],
    among && `any of: ${among.map(choiceText).join(", ")}`,
    description,
  ];
  return (
    <label>
      <span>
        {label} <small class="dim">{hints.filter(Boolean).join(" · ")}</small>
      </span>
      {kind === "choice" ? (
        <select {...input}>
          <option value="">—</option>
          {choices.map((choice, i) => (
            <option value={i}>{choiceText(choice)}</option>
          ))}
        </select>
      ) : kind === "number" || kind === "integer" ? (
        <input type="number" step={kind === "integer" ? 1 : "any"} {...input} />
      ) : (
        <textarea rows="1" class={kind === "json" ? "mono" : ""} {...input} />
      )}
    </label>
  );
}

/** The JSON value of a draft. A blank one is absent (undefined), or null where that is needed and allowed. */
export const valueOf = (schema, draft, label, required) => read(fieldOf(schema), draft, label, required);

function read({ kind, nullable, choices, fields }, draft, label, required) {
  if (isBlank(draft)) {
    if (!required) return undefined;
    if (nullable) return null;
    if (!["const", "object", "lines"].includes(kind)) throw { message: `${label} needs a value.` };
  }
  switch (kind) {
    case "const":
      return choices[0];
    case "object":
      return Object.fromEntries(
        fields.map(([name, inner, needed]) => [name, read(inner, own(draft, name), name, needed)]),
      );
    case "choice":
      return choices[draft];
    case "lines":
      return (draft ?? "")
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean);
    case "string":
      return draft;
    case "json":
    case "any":
      try {
        return parseExact(draft);
      } catch (error) {
        if (!(error instanceof SyntaxError)) throw error;
        if (kind === "any" && !/^\s*[[{]/.test(draft)) return draft;
        throw { message: `${label} is not valid JSON: ${error.message}` };
      }
    default:
      return exactNumber(draft.trim());
  }
}
