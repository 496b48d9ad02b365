// Who is reading, and signing in and out.

import { hasToken, send, setToken } from "./api.js";
import { el, failure } from "./dom.js";

/** @typedef {{name: string | null, may_append: boolean, destinations: string[] | null}} Reader */

const LAST_READER = "runlog.reader";
const DRAFT = "runlog.draft";
/** @type {Reader | null} */
let known = null;

/** Pages are drawn only once this is known. */
export const reader = () => /** @type {Reader} */ (known);

export const forgetReader = () => (known = null);

/** Asks the server whose the token is, unless that is known. */
export async function identify() {
  if (known) return;
  known = /** @type {Reader} */ (await (await send("v1/me")).json());
  if (sessionStorage.getItem(LAST_READER) !== String(known.name)) sessionStorage.removeItem(DRAFT);
  sessionStorage.setItem(LAST_READER, String(known.name));
}

/** @returns {{text: string, over: string | null} | null} Unrun SQL, and the URL's query that it was typed over. */
export const draft = () => JSON.parse(sessionStorage.getItem(DRAFT) ?? "null");

/** @param {{text: string, over: string | null}} typed */
export const keepDraft = (typed) => sessionStorage.setItem(DRAFT, JSON.stringify(typed));

/** Loading the page again leaves nothing of this reader in memory. */
export function signOut() {
  sessionStorage.clear();
  history.replaceState(null, "", "#/");
  location.reload();
}

/**
 * @param {string} refusal Why the token that was tried is no good.
 * @param {() => void} signedIn
 */
export function signInForm(refusal, signedIn) {
  const field = el("input", { type: "password", id: "token", required: true, autocomplete: "current-password" });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    setToken(field.value.trim());
    signedIn();
  };
  return el("form", { class: "panel sign-in", submit },
    el("h1", {}, el("span", {}, "Sign in")),
    hasToken() && failure(refusal),
    el("label", { for: "token" }, "Token"),
    field,
    el("button", { class: "primary" }, "Sign in"),
  );
}
