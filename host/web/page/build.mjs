// Formats the page's sources, and bundles them with their libraries into ../static.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { buildSync } from "esbuild";

execFileSync("node_modules/.bin/prettier", ["--write", "--log-level=warn", "."], { stdio: "inherit" });

// A test computes the same hash, and so notices a bundle that is older than its sources.
const hash = createHash("sha256");
const sources = readdirSync(".").filter((name) => /\.(jsx?|mjs|css|json)$/.test(name));
for (const name of sources.sort()) hash.update(readFileSync(name));
const made = `Made by \`make page\` from sources with the SHA-256 ${hash.digest("hex")}.`;
const licences = ["preact", "@dagrejs/dagre", "@dagrejs/graphlib"]
  .map((name) => `It includes ${name}:\n${readFileSync(`node_modules/${name}/LICENSE`, "utf8")}`)
  .join("\n");

buildSync({
  entryPoints: { "app.min": "main.jsx" },
  outdir: "../static",
  bundle: true,
  minify: true,
  legalComments: "none",
  format: "esm",
  jsx: "automatic",
  jsxImportSource: "preact",
  target: ["chrome120", "firefox121", "safari17.5"],
  banner: { js: `/*! ${made}\n${licences}*/`, css: `/*! ${made} */` },
});
