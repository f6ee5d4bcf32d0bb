import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, lasting, perSecond, plural, sum } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/route.js";
import { Chart } from "../parts/chart.js";
import { flow } from "../parts/flow.js";
import { icon } from "../parts/icons.js";
import { card, losses, meter, shorten } from "../parts/ui.js";
import { verdict } from "../parts/verdict.js";

/** The gateway's history has a sample every step seconds, and the charts keep this many seconds. */
const step = 2, kept = 900;

/**
 * The counts, by the gateway's uptime, which no change of its clock upsets. They outlast the page, so that a
 * short visit to another does not cost the whole history again.
 * @type {(Sample & {at: number})[]}
 */
let samples = [];

/** @param {Status} status */
async function record(status) {
	const at = status.uptime_seconds, gap = at - (samples.at(-1)?.at ?? -Infinity);
	if (gap < 0 || gap > 30) {
		const history = await call("history", {});
		// The last is left out, as it is not known just how long ago it was taken.
		samples = history.map((sample, i) => ({ ...sample, at: at - (at % step) - step * (history.length - 1 - i) })).slice(0, -1);
	} else if (gap < step / 2) return;
	const { received, delivered, backlog } = status;
	samples = [...samples.filter((sample) => sample.at > at - kept), { at, received, delivered, backlog, forwarded: sum(status.bridges.map((b) => b.sent)) }];
}

/** Each rate is over a few samples, or a sensor that reports every five seconds would draw a saw. @param {("received" | "delivered" | "forwarded")[]} counts */
function rates(counts) {
	return samples.slice(1).map((sample, i) => {
		const before = samples[Math.max(0, i - 4)];
		return { at: sample.at, values: counts.map((what) => Math.max(0, sample[what] - before[what]) / (sample.at - before.at)) };
	});
}

/** @param {Status} status */
function answer(status) {
	const { tone, title, text } = verdict(status);
	const { used_bytes: used, room_bytes: room } = status.disk;
	const hours = status.outage_hours;
	const cut = status.bridges.length === 0 || status.bridges.some((bridge) => bridge.state !== "connected");
	return h("section.answer", { class: tone },
		h("div.verdict", h("span.mark", icon(tone)), h("div", h("h1", { tabindex: -1, "aria-live": "polite" }, title), h("p", shorten(text)))),
		h("div.runway",
			h("h2", hours === undefined ? "Room in the store" : cut ? "Room left at this rate" : "Room for an outage of"),
			h("b", hours === undefined ? bytes(room) : lasting(hours)),
			meter("The store", used / Math.max(1, used + room)),
			h("small", `${bytes(used)} used, `, hours === undefined ? "and nothing is filling it" : `${bytes(room)} free`)));
}

/** @param {Concern} concern */
function placeOf({ kind, name = "" }) {
	return kind === "queue" ? href("queues", { name }) : href({ bridge: "bridges", store: "queues" }[kind] ?? "gateway");
}

/** @param {Concern[]} concerns */
function attention(concerns) {
	return concerns.length > 0 && h("section.card.attention", { "aria-label": "Needs attention" }, h("ul", concerns.map((concern) => {
		const tone = concern.urgent ? "bad" : "warn";
		return h("li", h("a", { href: placeOf(concern), class: tone }, h("span.badge", { class: tone }, concern.urgent ? "Urgent" : "Check"), h("span", shorten(concern.text)), icon("right")));
	})));
}

/** @param {Status} status */
function totals(status) {
	return h("p.note.totals",
		`In the ${duration(status.uptime_seconds)} since the start: ${count(status.received)} received, ${count(status.delivered)} delivered. `,
		losses(status) || "None dropped or refused.");
}

/** @returns {Page} */
export function overview() {
	const traffic = new Chart("Messages", perSecond), backlog = new Chart("Backlog", count);
	return {
		title: "Overview",
		usesStatus: true,
		refresh: async () => live.status && record(live.status),
		view() {
			const { status } = live;
			if (!status) return null;
			const out = status.bridges.length ? "forwarded" : "delivered";
			return [
				answer(status),
				attention(status.attention),
				card("Flow", h("small", plural(status.connected, "client"), " connected", status.asleep > 0 && `, ${count(status.asleep)} asleep`), flow(status)),
				h("div.pair",
					traffic.view([{ label: "Received", colour: 0 }, { label: status.bridges.length ? "Forwarded" : "Delivered", colour: 1 }], rates(["received", out])),
					backlog.view([{ label: "Waiting", colour: 2 }], samples.map((sample) => ({ at: sample.at, values: [sample.backlog] })))),
				totals(status),
			];
		},
	};
}
