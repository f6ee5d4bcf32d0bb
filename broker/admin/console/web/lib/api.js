// Calls to the gateway, and the login that they go with.

import { redraw } from "./dom.js";

/** How long a call may take before the gateway counts as unreachable, in milliseconds. */
const patience = 30_000;

export class Failure extends Error {
	/** @param {string} message @param {number} status The HTTP status, or 0 if there was no answer. */
	constructor(message, status) {
		super(message);
		this.status = status;
	}
}

export const login = {
	/** @type {Session | undefined} */
	session: undefined,
	token: sessionStorage.getItem("weir-token") ?? "",
	/** Why there is no session. */
	notice: "",
};

/** @param {Session | undefined} session @param {string} [notice] */
export function setSession(session, notice = "") {
	Object.assign(login, { session, notice, token: session ? (session.token ?? login.token) : "" });
	if (session) sessionStorage.setItem("weir-token", login.token);
	else sessionStorage.removeItem("weir-token");
	dispatchEvent(new Event("weir-session"));
}

let skew = 0;

/** The seconds since a time that the gateway gave, by its own clock, which may be far from the browser's. @param {string} time */
export const since = (time) => (Date.now() + skew - Date.parse(time)) / 1000;

/**
 * Makes a call, and returns its answer unread.
 * @param {string} path @param {object | Blob} request A Blob is JSON Lines. @param {AbortSignal} [signal]
 */
export async function open(path, request, signal) {
	const { token } = login;
	const lines = request instanceof Blob;
	const response = await fetch("api/v1/" + path, {
		method: "POST",
		headers: { "Content-Type": lines ? "application/x-ndjson" : "application/json", ...(token && { Authorization: "Bearer " + token }) },
		body: lines ? request : JSON.stringify(request),
		signal,
	}).catch(unreachable);
	const offset = Date.parse(response.headers.get("Date") ?? "") + 500 - Date.now();
	if (Math.abs(offset - skew) > 2000) skew = offset;
	if (response.ok) return response;
	if (response.status === 401 && path !== "login" && token === login.token) {
		setSession(undefined, "Your session has ended, as it does when the gateway restarts. Log in again.");
	}
	const text = await response.text().catch(unreachable);
	if (response.headers.get("Content-Type") === "application/json") throw new Failure(JSON.parse(text).error, response.status);
	if (response.status >= 500) unreachable(); // it is a proxy's answer
	throw new Failure(text.trim().slice(0, 200), response.status);
}

/** @returns {never} */
export function unreachable() {
	throw new Failure("the gateway does not answer", 0);
}

/**
 * @template {keyof Calls} Path
 * @param {Path} path @param {Calls[Path][0]} request @param {AbortSignal} [signal] In place of the usual time limit.
 * @returns {Promise<Calls[Path][1]>}
 */
export async function call(path, request, signal = AbortSignal.timeout(patience)) {
	try {
		return await (await open(path, request, signal)).json().catch(unreachable);
	} finally {
		redraw();
	}
}

/**
 * Reads an answer's pieces as they come.
 * @param {Response} response
 */
export async function* pieces(response) {
	const reader = /** @type {NonNullable<Response["body"]>} */ (response.body).getReader();
	for (let piece; !(piece = await reader.read().catch(unreachable)).done; ) yield piece.value;
}

/** Has the browser save a file. @param {Blob} content @param {string} name */
export function save(content, name) {
	const link = document.createElement("a");
	link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
	link.download = name.replace(/[^\w.-]+/g, "-");
	link.click();
	setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** An error as a sentence. @param {unknown} error */
export function explain(error) {
	const text = error instanceof Error ? error.message : String(error);
	return text.replace(/^[a-z]+(?=[ :])/, (word) => word[0].toUpperCase() + word.slice(1)) + (/[.?]$/.test(text) ? "" : ".");
}
