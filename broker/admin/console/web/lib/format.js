// Numbers and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n */
export const count = (n) => whole.format(n);

/** @param {number} n */
export const compact = (n) => brief.format(n);

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** A figure with one decimal if it is small. @param {number} n */
export const round = (n) => (n < 9.95 ? String(Number(n.toFixed(1))) : count(n));

/** @param {number} n */
export const perSecond = (n) => round(n) + "/s";

/** @param {number} n */
export function bytes(n) {
	const power = Math.min(4, Math.floor(Math.log2(Math.max(1, n)) / 10));
	return `${Number((n / 1024 ** power).toFixed(n < 100 * 1024 ** power ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
	const s = Math.max(0, Math.round(seconds));
	if (s < 60) return `${s} s`;
	const minutes = Math.floor(s / 60);
	if (minutes < 60) return `${minutes} min`;
	const hours = Math.floor(minutes / 60);
	return hours < 48 ? `${hours} h ${minutes % 60} min` : `${count(Math.floor(hours / 24))} days`;
}

/** An estimate, which claims no more precision than it has. @param {number} hours */
export function lasting(hours) {
	if (hours < 1) return plural(Math.floor(hours * 60), "minute");
	if (hours < 72) return round(hours) === "1" ? "1 hour" : `${round(hours)} hours`;
	return hours < 24 * 365 ? `${round(hours / 24)} days` : "over a year";
}

/** A time in the browser's zone, with the year first. @param {string} time */
export const moment = (time) => new Date(time).toLocaleString("sv");

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** @type {Record<string, string>} The causes whose names do not speak for themselves. */
const words = {
	offline: "at QoS 0 with no consumer", slow: "at QoS 0 for a slow consumer", overflow: "oldest at a limit", discarded: "with their queues",
	queue_full: "by a full queue", store_full: "by a full store", dead_letter: "as dead letters", duplicate: "as duplicates",
};

/** Counts by cause, as in "3 expired, 1 too large". @param {Counts} counts */
export const causes = (counts) => Object.entries(counts).map(([cause, n]) => `${count(n)} ${words[cause] ?? cause.replaceAll("_", " ")}`).join(", ");
