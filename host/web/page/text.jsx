// Text that may not fit: a label that keeps its end, and the download of a long text.
import { useState } from "preact/hooks";
import { at, call } from "./server.js";

const SHORT = 30;

/** Also a bare file name, such as test_orders_export.py. */
const isPath = (text) => /[/\\]|^\S+\.\w+$/.test(text);

/** For a menu or a placeholder, which can only cut a text at its end. */
export function shortPath(text) {
  const letters = [...text];
  return isPath(text) && letters.length > SHORT ? `…${letters.slice(1 - SHORT).join("")}` : text;
}

/** One line. Paths differ at their end, so a path that does not fit loses its start. */
export const Label = ({ text, children = text }) => (
  <span class={isPath(text) ? "label path" : "label"} title={text}>
    <bdi dir="ltr">{children}</bdi>
  </span>
);

/** Saves all the parts of the text at `parts` as one file. `pick` finds the part in an answer. */
export function Download({ parts, extension = "txt", pick = (answer) => answer }) {
  const [{ busy, error }, setState] = useState({});
  async function save() {
    setState({ busy: true });
    try {
      const texts = [];
      for (let offset = 0; offset !== null; ) {
        const part = pick(await call(at(parts, { offset })));
        texts.push(part.text);
        offset = part.next;
      }
      const href = URL.createObjectURL(new Blob(texts));
      const download = `${parts.slice(1).join("-")}.${extension}`;
      Object.assign(document.createElement("a"), { href, download }).click();
      URL.revokeObjectURL(href);
      setState({});
    } catch (error) {
      setState({ error });
    }
  }
  return (
    <>
      <button onClick={save} disabled={busy}>
        Download
      </button>
      {error && (
        <span class="failures" role="alert">
          {error.message}
        </span>
      )}
    </>
  );
}
