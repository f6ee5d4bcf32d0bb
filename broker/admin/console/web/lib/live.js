// Polling: one round at a time, and none while the tab is hidden or the user has paused it, as links are metered.

import { call, explain, Failure, login } from "./api.js";
import { redraw } from "./dom.js";

const interval = 2000;
/** How old the status may be, on a page that shows it only in the margin. */
const marginInterval = 10_000;
/** A round that takes longer than this makes what is shown stale. */
const slow = 5000;
/** Rates are over this many seconds. */
const rateWindow = 10;

export const live = {
	/** @type {Status | undefined} */
	status: undefined,
	paused: false,
	unreachable: false,
	/** Why the gateway refused the page's refresh. */
	refusal: "",
	/** Whether the page has had its first refresh. */
	loaded: false,
	/** When a round last had its answers. */
	updated: Date.now(),
};

/** @type {Status[]} */
let recent = [];
/** @type {Page | undefined} */
let page;
let timer = 0, statusTime = -Infinity, began = 0, again = false;

export const isSlow = () => began > 0 && performance.now() - began > slow;

/**
 * How fast a count in the status has been rising, by the second.
 * @param {(status: Status) => number | undefined} read
 */
export function rate(read) {
	const known = recent.filter((status) => read(status) !== undefined);
	const [first, last] = [known[0], known[known.length - 1]];
	return first === last ? 0 : Math.max(0, Number(read(last)) - Number(read(first))) / (last.uptime_seconds - first.uptime_seconds);
}

/** Whether there have been enough polls for rate to know. */
export const hasRates = () => recent.length > 1;

async function fetchStatus() {
	const status = await call("status", { brief: true });
	const now = status.uptime_seconds;
	recent = [...recent.filter((old) => old.uptime_seconds < now && old.uptime_seconds > now - rateWindow - 3), status];
	live.status = status;
	statusTime = performance.now();
}

/** @param {boolean} asked Whether the user has done something, whose result should show even while paused. */
async function round(asked) {
	clearTimeout(timer);
	if (!page || document.hidden || (live.paused && !asked)) return page?.rest?.();
	if (began) return void (again ||= asked);
	const polled = page;
	began = performance.now();
	let refusal = "";
	try {
		if (login.session?.admin && (asked || polled.usesStatus || began - statusTime > marginInterval)) await fetchStatus();
		else if (!polled.refresh) await call("session", {}); // to know that it is there
		if (polled === page) await polled.refresh?.();
		live.unreachable = false;
	} catch (error) {
		if (!(error instanceof Failure)) reportError(error);
		live.unreachable = error instanceof Failure && error.status === 0;
		refusal = explain(error);
	}
	began = 0;
	if (!live.unreachable) live.updated = Date.now();
	if (!live.unreachable && polled === page) Object.assign(live, { refusal, loaded: true });
	if (live.paused || document.hidden || polled !== page) polled.rest?.();
	timer = window.setTimeout(round, again ? 0 : interval, again);
	again = false;
	redraw();
}

/** Polls now. */
export const refresh = () => round(true);

/** Polls for another page, or for none. @param {Page | undefined} next */
export function follow(next) {
	page?.rest?.();
	page = next;
	Object.assign(live, { refusal: "", loaded: false });
	if (!next) {
		Object.assign(live, { status: undefined, paused: false, unreachable: false });
		recent = [];
	}
	refresh();
}

export function togglePause() {
	live.paused = !live.paused;
	round(false);
}

document.addEventListener("visibilitychange", () => round(false));
setInterval(() => document.hidden || redraw(), 1000); // for the ages that are shown
