// Whole numbers that a double would round. They are held as raw JSON, which JSON.stringify writes as it is.

/** The value of a number as it was written. */
export function exactNumber(text) {
  const rounded = Number(text);
  if (!/^-?\d+$/.test(text) || Number.isSafeInteger(rounded)) return rounded;
  if (!JSON.rawJSON)
    throw { message: `This browser would round ${text}. Use a newer one, or the command line.` };
  return JSON.rawJSON(String(BigInt(text)));
}

/** JSON.parse, but big integers keep their digits where the browser can tell them. */
export function parseExact(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, read) =>
    typeof value === "number" && read?.source ? exactNumber(read.source) : value,
  );
}
