// One queue, and its messages.

import { call, explain, login, since } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/route.js";
import { act } from "../parts/dialog.js";
import { glimpse } from "../parts/payload.js";
import { QueueActions, takesMessages } from "../parts/queue-actions.js";
import { badge, button, buttonIf, empty, heading, input, losses, name, notice, problem, stats, table } from "../parts/ui.js";

const pageSize = 25, previewBytes = 160;

/** @param {Queue} q */
export const flags = (q) => [
	q.paused && badge("warn", "paused"),
	q.orphaned && badge("warn", "orphaned"),
	q.name.startsWith("history/") && badge("idle", "for replay"),
	q.depth >= (q.max_messages ?? Infinity) && badge("bad", "full"),
];

/** @param {Message} m */
function summary(m) {
	const origin = m.dead_letter && m.headers?.find(([key]) => key === "_AMQ_ORIG_QUEUE")?.[1];
	return [h("span.clip", name(m.topic), origin && h("small", " from ", name(origin))), h("span.clip.value", glimpse(m))];
}

/** A page of a queue's messages. It holds still until it is asked to change, so that a choice stays under the hand. */
class Browser {
	/** @type {Message[]} */
	messages = [];
	/** @type {Set<string>} */
	chosen = new Set();
	selector = "";
	/** What is in the selector's field. Until that is applied, an action would not be for what it seems. */
	typed = "";
	/** @type {(string | undefined)[]} The cursors of the pages up to this one. */
	trail = [undefined];
	/** @type {string | undefined} */
	next;
	seen = 0;
	error = "";
	/** @type {AbortController | undefined} */
	search;

	/** @param {string} queue */
	constructor(queue) {
		this.queue = queue;
	}

	/** Fills a page, which takes many calls if the selector matches few. @param {(string | undefined)[]} [trail] */
	async load(trail = [undefined]) {
		this.search?.abort();
		const search = (this.search = new AbortController());
		const { queue, selector } = this;
		/** @type {Message[]} */
		const messages = [];
		let next = trail.at(-1), error = "";
		this.seen = 0;
		this.chosen.clear();
		try {
			do {
				const page = await call("queues/browse", { queue, selector, cursor: next, limit: pageSize - messages.length, preview: previewBytes }, search.signal);
				messages.push(...page.messages);
				next = page.next;
				this.seen += page.seen ?? 0;
			} while (next && messages.length < pageSize);
		} catch (failure) {
			if (!search.signal.aborted) error = explain(failure);
		}
		if (this.search === search) Object.assign(this, { messages, next, trail, error, search: undefined });
	}

	/** What an action is for: the messages that are ticked, or else those that the selector matches. @returns {Choice} */
	choice() {
		return this.chosen.size ? { queue: this.queue, ids: [...this.chosen] } : { queue: this.queue, selector: this.selector };
	}

	/** @param {string} label @param {Message[]} messages */
	tick(label, messages) {
		const ids = messages.map((m) => m.id ?? ""), checked = ids.every((id) => this.chosen.has(id));
		return h("label.tick", h("input", { type: "checkbox", "aria-label": label, checked, oninput: () => ids.forEach((id) => this.chosen[checked ? "delete" : "add"](id)) }));
	}

	/** @param {QueueDetail} q @param {QueueActions} actions */
	view(q, actions) {
		const { messages, selector, chosen, trail, next, search } = this;
		const applied = this.typed === selector, some = q.depth > 0 && applied && !this.error && !search;
		const deadLetters = login.session?.admin && messages.some((m) => m.dead_letter);
		return h("section.card", { "aria-label": "Messages" },
			h("form.toolbar", { onsubmit: () => ((this.selector = this.typed), this.load()) },
				input({
					class: "search code", "aria-label": "Selector", placeholder: "Selector, such as line = '7' AND level > 2",
					value: selector, oninput: (event) => (this.typed = event.currentTarget.value.trim()),
				}),
				h("button", "Browse")),
			problem(this.error),
			h("div.toolbar.bulk",
				h("span", search ? `Looked at ${count(this.seen)}…` : !applied ? "Browse to apply the selector"
					: chosen.size ? `${count(chosen.size)} selected` : selector ? ["All that match ", name(selector)] : "All messages"),
				h("div.actions",
					search && this.seen > 0 && button("Stop", () => search.abort()),
					deadLetters && buttonIf("Retry", some, () => actions.retry(this.choice())),
					buttonIf("Move", some, () => actions.move(this.choice())),
					buttonIf("Export", some, () => actions.export(this.choice())),
					buttonIf("Purge", some, () => actions.purge(this.choice()), { class: "danger" }))),
			messages.length > 0 ? table(messages, (m) => m.id ?? "", [
				[this.tick("Select this page", messages), (m) => this.tick(`Select message ${m.id}`, [m]), "narrow"],
				["Message", (m) => button(summary(m), () => actions.show(m), { class: "message" }), "main"],
				[h("span.hidden", "State"), (m) => [m.in_flight && badge("good", "in flight"), m.due && badge("idle", "scheduled"), !!m.attempts && badge("warn", `${m.attempts} failed`)], "wide"],
				["Size", (m) => bytes(m.size), "figure wide"],
				["Age", (m) => m.received && duration(since(m.received)), "figure"],
			]) : !search && !this.error && (selector
				? empty("queues", next ? "No match so far" : "No message matches", `Looked at ${plural(this.seen, "message")}.`)
				: empty("queues", "Nothing was waiting", "This list holds still. Browse looks again.")),
			(next || trail.length > 1) && h("footer.pager",
				h("span", `Page ${trail.length}, in order of delivery`),
				buttonIf("Previous", trail.length > 1, () => this.load(trail.slice(0, -1))),
				buttonIf("Next", Boolean(next), () => this.load([...trail, next]))));
	}
}

/** @param {QueueDetail} q */
function describe(q) {
	const { definition, filters } = q;
	const shown = (filters ?? []).slice(0, 5);
	return [
		q.durable ? "Durable" : "In memory",
		definition && (definition.anycast ? ", anycast" : ", multicast"),
		shown.length > 0 && [", on ", shown.map((filter, i) => [i > 0 && ", ", name(filter)]), filters?.length !== shown.length && " and more"],
		definition?.selector && [" where ", name(definition.selector)],
		q.declared && ", from the configuration",
		flags(q),
	];
}

/** @param {string} queue @returns {Page} */
export function queuePage(queue) {
	/** @type {QueueDetail | undefined} */
	let q;
	const browser = new Browser(queue);
	const actions = new QueueActions(queue, () => q?.depth ?? 0, () => browser.load());
	const setPaused = (/** @type {boolean} */ paused) => act(async () => {
		await call(paused ? "queues/pause" : "queues/resume", { queue });
		return paused ? "Paused. It still takes messages, and delivers none." : "Resumed.";
	});
	return {
		title: queue,
		async refresh() {
			const before = q;
			q = await call("queues/inspect", { queue });
			if (!before) browser.load();
		},
		rest: () => location.hash === href("queues", { name: queue }) || browser.search?.abort(),
		view() {
			if (!q || live.refusal) return heading(name(queue), { back: "queues" });
			const { paused } = q;
			return [
				heading(name(q.name), { back: "queues", note: describe(q), actions: [
					button(paused ? "Resume" : "Pause", () => setPaused(!paused)),
					takesMessages(q) && button("Import", () => actions.import()),
					q.definition && button("Replay", () => actions.replay()),
					(q.orphaned || (q.definition && !q.declared)) && button("Delete", () => actions.delete(), { class: "danger" }),
				] }),
				q.orphaned && notice("warn", "No session or route owns this backlog any more. It stays until you move it or delete it."),
				stats([
					["Messages", count(q.depth), q.max_messages ? `of at most ${count(q.max_messages)}` : q.scheduled > 0 && `${count(q.scheduled)} scheduled`],
					["Size", bytes(q.bytes), !!q.max_bytes && `of at most ${bytes(q.max_bytes)}`],
					["Oldest", q.depth ? duration(q.oldest_seconds) : "–"],
					["Consumers", count(q.consumers), `${count(q.in_flight)} in flight`],
					["Accepted", count(q.accepted), "since the start"],
					["Delivered", count(q.delivered), "since the start"],
				]),
				losses(q) && h("p.note", losses(q)),
				browser.view(q, actions),
			];
		},
	};
}
