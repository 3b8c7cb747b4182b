// @ts-check
// .ci/run installs these packages from package.json, and sets NODE_PATH to their directory.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["**/*.cjs"], languageOptions: { globals: globals.node } },
];
