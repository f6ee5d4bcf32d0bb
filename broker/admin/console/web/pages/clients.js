import { call, since } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, moment } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href, remember } from "../lib/route.js";
import { ask } from "../parts/dialog.js";
import { PagedList } from "../parts/listing.js";
import { badge, button, buttonIf, card, choice, empty, facts, heading, name, queueLink, table } from "../parts/ui.js";

/** @param {Client} client */
const stateOf = ({ state }) => badge(state === "connected" ? "good" : "idle", state);

/** @param {Client} client */
const userOf = ({ user }) => (user ? name(user) : h("span.faint", "anonymous"));

/** @param {URLSearchParams} query @returns {Page} */
export function clients(query) {
	const id = query.get("id");
	if (id !== null) return clientPage(id);
	let state = query.get("state") ?? "";
	const list = new PagedList(query.get("search") ?? "", (paging) => call("clients", { ...paging, state }));
	const changed = () => remember({ search: list.search, state });
	return {
		title: "Clients",
		refresh: () => list.refresh(),
		view: () => [
			heading("Clients", { note: live.status && `${count(live.status.connected)} connected, ${count(live.status.asleep)} asleep, and ${count(live.status.offline_sessions)} offline with a session` }),
			h("section.card",
				h("div.toolbar",
					list.searchBox("Search by id, user or address", changed),
					choice("State", [["", "All"], ["connected", "Connected"], ["asleep", "Asleep"], ["offline", "Offline"]], state, (value) => {
						state = value;
						changed();
						return list.goTo(0);
					})),
				list.items.length > 0 ? table(list.items, (c) => `${c.id} ${c.protocol.startsWith("STOMP") ? c.remote : ""}`, [
					["Client", (c) => h("a", { href: href("clients", { id: c.id }) }, name(c.id)), "main"],
					["State", stateOf],
					["For", (c) => duration(since(c.since)), "figure"],
					["User", userOf, "wide"],
					["Protocol", (c) => c.protocol, "wide"],
					["Address", (c) => c.remote && name(c.remote), "wide"],
				]) : live.loaded && (list.search || state
					? empty("clients", "No client matches", "Try another search, or another state.")
					: empty("clients", "No clients yet", "They can connect to ", live.status?.listeners.map(({ url }, i) => [i > 0 && ", ", name(url)]), ".")),
				list.pager()),
		],
	};
}

/** @param {string} id @returns {Page} */
function clientPage(id) {
	/** @type {ClientDetail | undefined} */
	let client;
	const disconnect = () => ask({
		title: "Disconnect this client?", action: "Disconnect", danger: true,
		body: () => h("p", "This closes the connection of ", name(id), ". A session that it asked to keep stays, and it may connect again."),
		async run() {
			await call("clients/disconnect", { id });
			location.hash = href("clients");
			return ["Disconnected ", name(id), "."];
		},
	});
	const end = () => ask({
		title: "End this session?", action: "End the session", danger: true,
		body: () => h("p", "This disconnects ", name(id), ", and discards its subscriptions and every message that waits for it. It cannot be undone."),
		async run() {
			await call("clients/end", { id });
			location.hash = href("clients");
			return ["Ended the session of ", name(id), "."];
		},
	});
	return {
		title: id,
		async refresh() {
			client = await call("clients/inspect", { id });
		},
		view: () => [
			heading(name(id), { back: "clients", actions: client && !live.refusal && [
				buttonIf("Disconnect", client.state !== "offline", disconnect),
				client.protocol.startsWith("MQTT") && button("End session", end, { class: "danger" }),
			] }),
			client && !live.refusal && [
				card("Connection", stateOf(client), facts([
					["User", userOf(client)],
					["Protocol", client.protocol],
					["Address", client.remote && name(client.remote)],
					[client.state === "offline" ? "Left" : "Since", `${moment(client.since)}, ${duration(since(client.since))} ago`],
				])),
				card("Subscriptions", null, client.subscriptions.length === 0
					? empty("topics", "No subscriptions", "This client takes no messages.")
					: table(client.subscriptions.map((s, i) => ({ ...s, i })), (s) => String(s.i), [
						["Filter", (s) => [name(s.filter), s.selector && h("small.below", "where ", name(s.selector))], "half"],
						["QoS", (s) => s.qos, "figure"],
						["Queue", (s) => queueLink(s.queue), "half"],
					])),
			],
		],
	};
}
