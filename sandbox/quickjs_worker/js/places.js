// Compiles scripts, and turns QuickJS's stack traces into places in them.
//
// QuickJS calls every source "<input>", so each script is compiled at a range of lines of its own.
// A frame outside all ranges is the engine's.
"use strict";

(function ({ charCodeAt, evaluate, exec, list, own, repeat, replaceAll, slice, split }) {
  const FRAME = /^ {4}at (?:(.*) \()?<input>:(\d+):(\d+)\)?$/;
  const scripts = list();
  let freeLine = 5000;

  const isPair = (text, at) =>
    (charCodeAt(text, at) & 0xfc00) === 0xd800 && (charCodeAt(text, at + 1) & 0xfc00) === 0xdc00;

  /** The text as QuickJS is to read it, with every character still in its line and column. */
  function runnable(source) {
    const { text } = source;
    const blanks = own(source, "blanks") ?? [];
    let result = "";
    let copied = 0;
    let unit = 0;
    let point = 0;
    for (let i = 0; i < blanks.length; i++) {
      for (; point < blanks[i][1] && unit < text.length; point++) {
        const width = isPair(text, unit) ? 2 : 1;
        if (point >= blanks[i][0] && text[unit] !== "\n" && text[unit] !== "\r") {
          result += slice(text, copied, unit) + " ";
          copied = unit + width;
        }
        unit += width;
      }
    }
    result += slice(text, copied);
    if (result[0] === "\ufeff") result = slice(result, 1);
    if (slice(result, 0, 2) === "#!") result = "//" + slice(result, 2);
    return replaceAll(replaceAll(result, "\r\n", "\n"), "\r", "\n");
  }

  /** Evaluate `before + the script + after` in the global scope. Neither may hold a line break. */
  function compile(source, before, after) {
    const text = runnable(source);
    const first = freeLine;
    // One line more, for `after`: an unclosed bracket is reported there.
    const last = first + split(text, "\n").length;
    freeLine = last + 100;
    scripts[scripts.length] = { file: source.file, text, first, last, lines: undefined };
    return evaluate(before + repeat("\n", first - 1) + text + "\n" + after);
  }

  /** QuickJS counts a column in UTF-8 bytes. */
  function columnOf(line, byteColumn) {
    let column = 1;
    for (let at = 0, bytes = 1; bytes < byteColumn && at < line.length; column++) {
      const code = charCodeAt(line, at);
      const pair = code >= 0xd800 && isPair(line, at);
      bytes += pair ? 4 : code < 0x80 ? 1 : code < 0x800 ? 2 : 3;
      at += pair ? 2 : 1;
    }
    return column;
  }

  function positionOf(line, byteColumn) {
    for (let i = 0; i < scripts.length; i++) {
      const script = scripts[i];
      if (line < script.first || line > script.last) continue;
      const lines = (script.lines ??= split(script.text, "\n"));
      const pastEnd = line === script.last;
      const index = pastEnd ? lines.length - 1 : line - script.first;
      const column = columnOf(lines[index], pastEnd ? Infinity : byteColumn);
      return { file: script.file, line: index + 1, column };
    }
    return undefined;
  }

  /** Up to `limit` frames of scripts in a raw stack, innermost first, as `{name, position, place}`. */
  function framesOf(stack, limit) {
    const frames = list();
    const rows = typeof stack === "string" ? split(stack, "\n") : [];
    for (let i = 0; i < rows.length && frames.length < limit; i++) {
      const match = rows[i] === rows[i - 1] ? null : exec(FRAME, rows[i]);
      const position = match === null ? undefined : positionOf(+match[2], +match[3]);
      if (position === undefined) continue;
      const place = position.file + ":" + position.line + ":" + position.column;
      frames[frames.length] = { name: match[1] ?? "<anonymous>", position, place };
    }
    return frames;
  }

  function traceOf(frames, from) {
    let trace = "";
    for (let i = from; i < frames.length; i++) {
      const { name, place } = frames[i];
      trace += "\n    at " + (name === "<anonymous>" ? place : name + " (" + place + ")");
    }
    return trace;
  }

  /** Whether the text of any script so far matches. */
  function anyScriptMatches(pattern) {
    for (let i = 0; i < scripts.length; i++) if (exec(pattern, scripts[i].text) !== null) return true;
    return false;
  }

  return { anyScriptMatches, compile, framesOf, traceOf };
});
