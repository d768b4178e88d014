// The whole state of a view is in the address, as #/VIEW?KEY=VALUE.
/** @import {Address, Parameters} from "viewer/types.js" */
import { encode } from "viewer/api.js";

export function current() {
  const [view, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { view, state: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} view @param {Parameters} state */
export function href(view, state = {}) {
  const query = encode(state);
  return `#/${view}${query && "?"}${query}`;
}

/** The address of this view, with some of its state changed. @param {Parameters} changes */
export function changed(changes) {
  const { view, state } = current();
  return href(view, { ...state, ...changes });
}

/** @param {Parameters} changes */
export function change(changes) {
  location.hash = changed(changes);
}

/** @param {Address} tensor */
export function tensorHref({ name, rank, index, step }) {
  return href("tensor", { name, rank, index, step });
}
