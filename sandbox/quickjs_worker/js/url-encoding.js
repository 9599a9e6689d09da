// Percent-encoding, by the sets of the WHATWG URL standard.
"use strict";

(function () {
  const hex = (char) => "%" + char.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0");

  /** An encoder for controls, all that is not ASCII, and the characters in `also`. */
  function encoder(also) {
    const pattern = new RegExp(`[^ -~]|[${also}]`, "gu");
    return (text) => text.replace(pattern, (char) => (char > "\x7f" ? encodeURIComponent(char) : hex(char)));
  }

  const QUERY = ' "#<>';
  const PATH = QUERY + "?`\\{\\}";
  const USERINFO = PATH + "\\/:;=@\\[\\\\\\]\\^\\|";

  // One UTF-8 sequence, or as much of one as is valid: that much becomes one U+FFFD.
  const TAIL = "%[89ab][0-9a-f]";
  const SEQUENCE = new RegExp(
    [
      `%(?:c[2-9a-f]|d[0-9a-f])${TAIL}`,
      `%(?:e0%[ab][0-9a-f]|ed%[89][0-9a-f]|e[1-9a-cef]${TAIL})(?:${TAIL})?`,
      `%(?:f0%[9ab][0-9a-f]|f4%8[0-9a-f]|f[1-3]${TAIL})(?:${TAIL}){0,2}`,
      "%[0-9a-f]{2}",
    ].join("|"),
    "gi",
  );

  const percentDecode = (text) =>
    text.replace(SEQUENCE, (sequence) => {
      try {
        return decodeURIComponent(sequence);
      } catch {
        return "\ufffd";
      }
    });

  return {
    asText: (value) => `${value}`.toWellFormed(),
    encodeForm: encoder(USERINFO + "$%&+,!'\\(\\)~"),
    encodeFragment: encoder(' "<>`'),
    encodeOpaque: encoder(""),
    encodePath: encoder(PATH),
    encodeQuery: encoder(QUERY),
    encodeSpecialQuery: encoder(QUERY + "'"),
    encodeUserinfo: encoder(USERINFO),
    percentDecode,
  };
});
