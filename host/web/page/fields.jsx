// A form from a JSON Schema. What has no field of its own is typed as JSON; the server checks it all.

function kindOf(schema) {
  if (schema.const !== undefined) return "const";
  if (Array.isArray(schema.enum) || schema.type === "boolean") return "choice";
  if (schema.type === "object" && Object.keys(schema.properties ?? {}).length) return "object";
  if (schema.type === "array" && schema.items?.type === "string") return "lines";
  return ["string", "number", "integer"].includes(schema.type) ? schema.type : "json";
}

const choicesOf = (schema) => schema.enum ?? [true, false];
const HINTS = { lines: "one a line", json: "as JSON", integer: "a whole number", number: "a number" };
const own = (draft, name) => (draft && Object.hasOwn(draft, name) ? draft[name] : undefined);
const isBlank = (draft) => (typeof draft === "object" ? Object.values(draft).every(isBlank) : !draft?.trim());

/** `draft` is the text of a field, or an object of drafts. */
export function Fields({ schema, label, draft, change, required = false, bare = true }) {
  const kind = kindOf(schema);
  if (kind === "const") return null;
  if (kind === "object") {
    const fields = Object.entries(schema.properties).map(([name, inner]) => (
      <Fields
        key={name}
        schema={inner}
        label={name}
        bare={false}
        required={required && Boolean(schema.required?.includes(name))}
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
  const field = {
    value: draft ?? "",
    required: required && kind !== "lines",
    onInput: (e) => change(e.target.value),
  };
  const hints = [!required && "optional", HINTS[kind], schema.description].filter(Boolean);
  return (
    <label>
      <span>
        {label} <small class="dim">{hints.join(" · ")}</small>
      </span>
      {kind === "choice" ? (
        <select {...field}>
          <option value="">—</option>
          {choicesOf(schema).map((choice, i) => (
            <option value={i}>{typeof choice === "string" ? choice : JSON.stringify(choice)}</option>
          ))}
        </select>
      ) : kind === "number" || kind === "integer" ? (
        <input type="number" step={kind === "integer" ? 1 : "any"} {...field} />
      ) : (
        <textarea rows="1" class={kind === "json" ? "mono" : ""} {...field} />
      )}
    </label>
  );
}

/** The JSON value of a draft, or undefined for an optional one that was left blank. */
export function valueOf(schema, draft, label, required) {
  const kind = kindOf(schema);
  if (!required && isBlank(draft)) return undefined;
  switch (kind) {
    case "const":
      return schema.const;
    case "object":
      return Object.fromEntries(
        Object.entries(schema.properties).map(([name, inner]) => [
          name,
          valueOf(inner, own(draft, name), name, schema.required?.includes(name)),
        ]),
      );
    case "choice":
      return choicesOf(schema)[draft];
    case "lines":
      return (draft ?? "")
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean);
    case "string":
      return draft;
    case "json":
      try {
        return JSON.parse(draft);
      } catch (error) {
        throw { message: `${label} is not valid JSON: ${error.message}` };
      }
    default:
      return Number(draft);
  }
}
