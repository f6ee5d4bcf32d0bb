import { call, login } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href, remember } from "../lib/route.js";
import { ask } from "../parts/dialog.js";
import { PagedList } from "../parts/listing.js";
import { button, choice, empty, field, heading, input, name, queueLink, table } from "../parts/ui.js";
import { flags, queuePage } from "./queue.js";

function create() {
	let routing = "anycast";
	ask({
		title: "New queue", action: "Create",
		body: () => [
			field("Name", input({ name: "name", required: true, placeholder: "jobs" }), "It is durable, and stays until it is deleted."),
			field("Address", input({ name: "address", placeholder: "The name, by default" }), "The topic or filter whose messages it takes, such as plant/+/jobs."),
			h("div.field", h("span", "Routing"),
				choice("Routing", [["anycast", "Anycast"], ["multicast", "Multicast"]], routing, (value) => (routing = value)),
				h("small", routing === "anycast" ? "The anycast queues on an address take turns." : "Each multicast queue gets every message.")),
			field("Selector", input({ name: "selector", placeholder: "Every message, by default" }), "A condition on headers, such as level > 2."),
		],
		async run(job) {
			await call("queues/create", { name: job.field("name"), address: job.field("address"), routing, selector: job.field("selector") });
			location.hash = href("queues", { name: (await call("queues/inspect", { queue: job.field("name") })).name });
			return ["Created ", name(job.field("name")), "."];
		},
	});
}

/** @param {URLSearchParams} query @returns {Page} */
export function queues(query) {
	const queue = query.get("name");
	if (queue !== null) return queuePage(queue);
	const list = new PagedList(query.get("search") ?? "", (paging) => call("queues", paging));
	const admin = login.session?.admin;
	const figure = (/** @type {number} */ n) => h("span", { class: n === 0 && "faint" }, count(n));
	return {
		title: "Queues",
		refresh: () => list.refresh(),
		view: () => [
			heading("Queues", {
				note: admin ? "Deepest first" : "Those that you may manage, deepest first",
				actions: admin && button("New queue", create, { class: "primary" }),
			}),
			h("section.card",
				h("div.toolbar", list.searchBox("Search by name", () => remember({ search: list.search }))),
				list.items.length > 0 ? table(list.items, (q) => q.name, [
					["Queue", (q) => [queueLink(q.name), flags(q)], "main"],
					["Messages", (q) => figure(q.depth), "figure"],
					["Oldest", (q) => q.depth > 0 && duration(q.oldest_seconds), "figure"],
					["Size", (q) => q.bytes > 0 && bytes(q.bytes), "figure wide"],
					["Consumers", (q) => figure(q.consumers), "figure wide"],
					["Accepted", (q) => figure(q.accepted), "figure wide"],
					["Delivered", (q) => figure(q.delivered), "figure wide"],
				]) : live.loaded && (list.search
					? empty("queues", "No queue matches", "Try another search.")
					: empty("queues", "No queues yet", admin ? "Each session, route and named queue will be listed here." : "The ACL gives you the right to manage none of this gateway's.")),
				list.pager()),
		],
	};
}
