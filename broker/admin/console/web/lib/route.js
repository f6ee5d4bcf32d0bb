// Addresses, which are all in the fragment: #/queues?name=queue%2Fjobs.

/** @param {string} page @param {Record<string, string>} [query] */
export const href = (page, query) => `#/${page}${query ? "?" + new URLSearchParams(query) : ""}`;

export function current() {
	const [page, ...query] = location.hash.replace(/^#\/?/, "").split("?");
	return { page, query: new URLSearchParams(query.join("?")) };
}

/** Keeps a page's settings in its address, for a reload or the way back. @param {Record<string, string>} settings */
export function remember(settings) {
	const set = Object.entries(settings).filter(([, value]) => value);
	history.replaceState(null, "", href(current().page, set.length ? Object.fromEntries(set) : undefined));
}
