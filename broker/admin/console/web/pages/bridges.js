import { call, since } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, perSecond, plural } from "../lib/format.js";
import { hasRates, live, rate } from "../lib/live.js";
import { href } from "../lib/route.js";
import { act, ask } from "../parts/dialog.js";
import { badge, button, empty, heading, losses, meter, name, notice, stats, table } from "../parts/ui.js";
import { bridgeState } from "../parts/verdict.js";

const example = `[[bridge]]
name = "dc"
servers = ["mqtts://broker.example"]

[[bridge.out]]
filter = "plant/#"`;

/** @param {string} bridge */
function pause(bridge) {
	ask({
		title: "Pause this bridge?", action: "Pause",
		body: () => h("p", "This disconnects ", name(bridge), " until it is resumed, through restarts too. Its routes go on keeping messages."),
		run: async () => (await call("bridges/pause", { bridge }), ["Paused ", name(bridge), "."]),
	});
}

/** @param {string} bridge */
const resume = (bridge) => act(async () => (await call("bridges/resume", { bridge }), ["Resumed ", name(bridge), "."]));

/** @param {string} bridge @param {string} url @param {number} number From 1. */
function switchTo(bridge, url, number) {
	ask({
		title: "Switch server?", action: "Switch",
		body: () => h("p", "This moves ", name(bridge), " to ", name(url), ". It stays there, with no failback, until that server fails."),
		run: async () => ["Switching to ", name((await call("bridges/switch", { bridge, server: String(number) })).server), "."],
	});
}

/** What the server in use takes. @param {Bridge} bridge */
function terms({ protocol, window, limits = {} }) {
	return [
		protocol, window && `a window of ${count(window)}`, limits.max_packet_bytes && `packets up to ${bytes(limits.max_packet_bytes)}`,
		limits.no_retain && "no retain", limits.no_qos1 ? "QoS 0 only" : limits.no_qos2 && "no QoS 2",
	].filter(Boolean).join(", ");
}

/** @param {Route} route */
function routeView(route) {
	return [
		h("a", { href: href("queues", { name: route.queue }) }, name(route.name)),
		route.problem && h("small.below.warn", route.problem),
		h("small.below", losses(route), route.downgraded > 0 && `Downgraded: ${count(route.downgraded)}.`),
	];
}

/** @param {Bridge} bridge */
function bridgeView(bridge) {
	const { tone, text } = bridgeState(bridge), paused = bridge.state === "paused";
	const rateOf = (/** @type {"sent" | "received"} */ what) => hasRates() && perSecond(rate((s) => s.bridges.find((b) => b.name === bridge.name)?.[what]));
	const { budget_bytes: budget, month_bytes: month = 0 } = bridge;
	return h("section.card.bridge", { key: bridge.name, "aria-label": bridge.name },
		h("header",
			h("div.title", h("h2", bridge.name), badge(tone, text), h("small", `for ${duration(since(bridge.since))}`)),
			button(paused ? "Resume" : "Pause", () => (paused ? resume : pause)(bridge.name), { class: paused && "primary" })),
		bridge.error && notice(tone === "bad" ? "bad" : "warn", bridge.error),
		bridge.window_limited && notice("warn", "The server's window is holding the backlog up. Raise its Receive Maximum, or the bridge's connections."),
		stats([
			["Waiting", count(bridge.waiting)],
			["Sent", count(bridge.sent), rateOf("sent")],
			["Received", count(bridge.received), rateOf("received")],
			budget
				? ["This month", bytes(month), [meter("The month's budget", month / budget), `of ${bytes(budget)}`]]
				: ["Traffic", bytes(bridge.traffic_bytes), `over ${plural(bridge.connects, "connection")}`],
		]),
		h("ol.servers", { "aria-label": "Servers, in order of preference" }, bridge.servers.map((url, i) => h("li",
			h("span", name(url), url === bridge.server && h("small.below", terms(bridge))),
			url === bridge.server ? badge("good", "in use") : !paused && button(bridge.server ? "Switch" : "Try now", () => switchTo(bridge.name, url, i + 1), { title: url })))),
		bridge.routes.length > 0 && table(bridge.routes, (route) => route.queue, [
			["Route", routeView, "main"],
			["Waiting", (route) => count(route.waiting), "figure"],
			["Oldest", (route) => route.waiting > 0 && duration(route.oldest_seconds), "figure"],
			["Drains in", (route) => route.waiting > 0 && (route.drain_seconds === undefined ? h("span.faint", "not draining") : duration(route.drain_seconds)), "figure wide"],
			["Accepted", (route) => count(route.accepted), "figure wide"],
			["Delivered", (route) => count(route.delivered), "figure wide"],
		]));
}

/** @returns {Page} */
export const bridges = () => ({
	title: "Bridges",
	usesStatus: true,
	view: () => [
		heading("Bridges", { note: "Each route keeps its messages until the upstream acknowledges them" }),
		live.status?.bridges.map(bridgeView),
		live.status?.bridges.length === 0 && h("section.card",
			empty("bridges", "No bridges", "To forward messages to another broker, add one to the configuration."), h("pre.payload.example", example)),
	],
});
