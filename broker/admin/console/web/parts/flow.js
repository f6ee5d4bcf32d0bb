// The diagram: listeners, then queues, then where the messages go. Boxes have one height, so the lines need no measuring.

import { h } from "../lib/dom.js";
import { count, duration, perSecond, plural, sum } from "../lib/format.js";
import { hasRates, rate } from "../lib/live.js";
import { href } from "../lib/route.js";
import { icon } from "./icons.js";
import { name } from "./ui.js";
import { bridgeState, isBehind } from "./verdict.js";

/**
 * @typedef {object} Box
 * @property {string} link
 * @property {Child} title
 * @property {Child} note
 * @property {Child} [figure]
 * @property {Tone} tone
 * @property {boolean} [moving] Messages are leaving it.
 * @property {boolean} [filling] Messages are reaching it.
 * @property {number} [to] Which box of the last column it feeds.
 */

const maxRows = 6;

/** Keeps a column to maxRows, the last of which stands for the rest. @param {Box[]} boxes @param {string} noun @param {string} link @returns {Box[]} */
function capped(boxes, noun, link) {
	if (boxes.length <= maxRows) return boxes;
	const rest = boxes.slice(maxRows - 1);
	const tone = rest.find((box) => box.tone === "bad")?.tone ?? "idle";
	return [...boxes.slice(0, maxRows - 1), { link, title: `${rest.length} more ${noun}`, note: "See them all", tone, filling: rest.some((box) => box.filling) }];
}

/** @param {Status} status @returns {Box[]} */
function listeners(status) {
	return capped(status.listeners.map((listener) => {
		const [scheme, address] = listener.url.split("://");
		return {
			link: href("clients"), title: scheme.toUpperCase(), note: name(address), figure: listener.clients > 0 && plural(listener.clients, "client"),
			tone: listener.clients > 0 ? "good" : "idle",
		};
	}), "listeners", href("gateway"));
}

/** @param {Status} status @param {number} local The box for consumers here. @returns {Box[]} */
function queues(status, local) {
	/** @param {string} queue @param {"accepted" | "delivered"} what */
	const rateOf = (queue, what) => rate((s) => (s.bridges.flatMap((b) => b.routes).find((r) => r.queue === queue) ?? s.queues.find((q) => q.name === queue))?.[what]);
	/** @param {string} queue @param {number} depth @param {number} oldest */
	const box = (queue, depth, oldest) => ({
		link: href("queues", { name: queue }), figure: depth ? `${count(depth)} waiting` : h("small", "empty"), filling: rateOf(queue, "accepted") > 0, moving: rateOf(queue, "delivered") > 0,
		note: depth > 0 && oldest >= 5 ? `oldest ${duration(oldest)}` : hasRates() ? `${perSecond(rateOf(queue, "accepted"))} in` : "…",
	});
	/** @type {Box[]} */
	const routes = status.bridges.flatMap((bridge, i) => bridge.routes.map((route) => ({
		...box(route.queue, route.waiting, route.oldest_seconds), title: name(route.name), to: Math.min(i, maxRows - 1),
		tone: isBehind(route) || route.problem || (bridge.state !== "connected" && route.waiting > 0) ? "warn" : "good",
	})));
	const others = status.queues.filter((q) => q.name.startsWith("queue/") || q.orphaned || (q.depth > 0 && q.oldest_seconds >= 5 && !/^(bridge|history)\//.test(q.name)));
	/** @type {Box[]} */
	const shown = others.slice(0, Math.max(0, maxRows - 1 - routes.length)).sort((a, b) => a.name.localeCompare(b.name)).map((q) => ({
		...box(q.name, q.depth, q.oldest_seconds), title: name(q.name.replace(/^queue\//, "")), to: q.consumers > 0 ? local : undefined,
		tone: status.attention.some((c) => c.kind === "queue" && c.name === q.name) ? "warn" : q.consumers > 0 ? "good" : "idle",
	}));
	const boxes = [...routes, ...shown], rest = status.queue_count - boxes.length;
	if (rest > 0 || boxes.length === 0) {
		const drawn = (/** @type {Queue} */ q) => boxes.some((b) => b.link === href("queues", { name: q.name }));
		const moving = status.queues.some((q) => !drawn(q) && rateOf(q.name, "delivered") > 0) || (boxes.length === 0 && status.delivered_per_second > 0);
		const title = rest > 0 ? plural(rest, boxes.length ? "other queue" : "queue") : "No queues yet";
		boxes.push({ link: href("queues"), title, note: "Sessions and the rest", tone: moving ? "good" : "idle", moving, filling: moving, to: local });
	}
	return capped(boxes, "routes and queues", href("queues"));
}

/** @param {Status} status @returns {Box[]} */
function ends(status) {
	const here = rate((s) => s.delivered - sum(s.bridges.flatMap((b) => b.routes.map((r) => r.delivered))));
	return [
		...capped(status.bridges.map((bridge) => {
			const { tone, text } = bridgeState(bridge);
			const figure = bridge.server && hasRates() ? perSecond(rate((s) => s.bridges.find((b) => b.name === bridge.name)?.sent)) : text;
			return { link: href("bridges"), title: bridge.name, note: name(bridge.server ?? bridge.servers[0]), figure, tone };
		}), "bridges", href("bridges")),
		{ link: href("clients"), title: "Local consumers", note: "Subscribers on this gateway", figure: hasRates() && perSecond(here), tone: here > 0 ? "good" : "idle" },
	];
}

/** @param {Status} status */
export function flow(status) {
	const from = listeners(status), to = ends(status), middle = queues(status, to.length - 1);
	const rows = Math.max(from.length, middle.length, to.length);
	/** @param {Box[]} column @param {number} i */
	const y = (column, i) => 100 * (i + 0.5 + (rows - column.length) / 2);
	/** @param {number} x0 @param {number} y0 @param {number} x1 @param {number} y1 @param {string} state */
	const wire = (x0, y0, x1, y1, state) => {
		const d = `M${x0} ${y0}C${(x0 + x1) / 2} ${y0} ${(x0 + x1) / 2} ${y1} ${x1} ${y1}`;
		return [h("path.wire", { d, class: state }), state === "moving" && h("path.drops", { d })];
	};
	/** @param {Child} paths @param {Child} label @param {string} [tone] */
	const wires = (paths, label, tone) => h("div.wires", { class: tone },
		h("svg", { viewBox: `0 0 100 ${100 * rows}`, preserveAspectRatio: "none", "aria-hidden": true }, paths), icon("down"), label);
	/** @param {string} title @param {Box[]} boxes */
	const column = (title, boxes) => h("div.column", h("h3", title), h("ul", boxes.map((box, i) => h("li", { key: boxes === middle ? box.link : String(i) },
		h("a.box", { href: box.link, class: box.tone }, h("strong", box.title), h("b", box.figure), h("small", box.note))))));
	const hub = 50 * rows;
	return h("div.flow", { "--rows": rows },
		column("Listeners", from),
		wires([
			// Messages are not counted by listener, so these say only that it has clients.
			from.map((box, i) => wire(0, y(from, i), 50, hub, box.tone === "good" ? "open" : "")),
			middle.map((box, i) => wire(50, hub, 100, y(middle, i), box.filling ? "moving" : "")),
		], h("span.hub", perSecond(status.received_per_second))),
		column("Queues", middle),
		wires(middle.map((box, i) => {
			if (box.to === undefined) return null;
			const { tone } = to[box.to];
			return wire(0, y(middle, i), 100, y(to, box.to), tone === "bad" || tone === "warn" ? "cut " + tone : box.moving ? "moving" : "");
		}), null, to.some((box) => box.tone === "bad") ? "bad" : undefined),
		column("Destinations", to));
}
