// The topic tree: the retained values, and whatever is published while it is open.

import { call, open, pieces, since } from "../lib/api.js";
import { draw, focus, h, redraw } from "../lib/dom.js";
import { bytes, count, duration, plural } from "../lib/format.js";
import { live, refresh } from "../lib/live.js";
import { href, remember } from "../lib/route.js";
import { sparkline } from "../parts/chart.js";
import { act, ask } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";
import { contentView, glimpse } from "../parts/payload.js";
import { batch, Branch } from "../parts/tree.js";
import { badge, button, empty, facts, fieldsOf, heading, input, name, notice } from "../parts/ui.js";

/** @typedef {{branch: Branch, more?: boolean}} Row With more, it stands for the branch's children that are not shown. */

/** A branch starts open if it has no more children than this, while fewer rows than autoRows are shown. */
const autoChildren = 12, autoRows = 40;

class Topics {
	root = new Branch("");
	/** @type {Row | undefined} */
	current;
	/** @type {AbortController | undefined} */
	watch;
	/** @type {string | undefined} Where the retained values go on: "" before the first, and undefined after the last. */
	cursor = "";
	/** What the watch has cost. */
	received = 0;
	#silence = 0;

	/** @param {string} filter */
	constructor(filter) {
		this.filter = filter;
	}

	async refresh() {
		if (this.cursor === "") await this.loadRetained();
		if (this.watch) return;
		const watch = (this.watch = new AbortController());
		const over = () => this.watch === watch && this.rest(); // the next poll starts another, or says why not
		this.awaitMore();
		try {
			this.read(await open("topics/watch", { filter: this.filter }, watch.signal)).then(over, over);
		} catch (error) {
			if (watch.signal.aborted) return;
			over();
			throw error;
		}
	}

	/** Gives up a watch that falls silent, as the gateway sends a line twice a second. */
	awaitMore() {
		clearTimeout(this.#silence);
		this.#silence = window.setTimeout(() => this.rest(), 15_000);
	}

	rest() {
		clearTimeout(this.#silence);
		this.watch?.abort();
		this.watch = undefined;
	}

	async loadRetained() {
		const page = await call("retained", { filter: this.filter, cursor: this.cursor, limit: 1000, preview: 256 });
		for (const m of page.messages) this.root.add(m, 0);
		this.cursor = page.next;
	}

	/** @param {Response} response */
	async read(response) {
		const decoder = new TextDecoder();
		let rest = "";
		for await (const piece of pieces(response)) {
			const lines = (rest + decoder.decode(piece, { stream: true })).split("\n");
			rest = lines.pop() ?? "";
			this.received += piece.length;
			this.awaitMore();
			for (const line of lines.filter(Boolean)) {
				/** @type {Watched} */
				const m = JSON.parse(line);
				this.root.add(m, m.count);
			}
			if (lines.includes("")) redraw();
		}
	}

	/** The rows that are shown. */
	rows() {
		/** @type {Row[]} */
		const rows = [];
		const visit = (/** @type {Branch} */ parent) => {
			for (const branch of parent.sorted().slice(0, parent.shown)) {
				rows.push({ branch });
				if (branch.children.size > 0) branch.open ??= branch.children.size <= autoChildren && rows.length < autoRows;
				if (branch.open) visit(branch);
			}
			if (parent.children.size > parent.shown) rows.push({ branch: parent, more: true });
		};
		visit(this.root);
		return rows;
	}

	/** @param {Row | undefined} row */
	select(row) {
		if (!row) return;
		this.current = row;
		draw();
		focus('[role=treeitem][tabindex="0"]', true);
	}

	/** @param {Row} row */
	activate({ branch, more }) {
		if (more) {
			branch.shown += batch;
			return this.select({ branch: branch.sorted()[branch.shown - batch] });
		}
		if (branch.children.size > 0) branch.open = !branch.open;
		this.select({ branch });
	}

	/** @param {KeyboardEvent} event @param {Row[]} rows @param {number} i */
	key(event, rows, i) {
		const { branch, more } = rows[i], above = more ? branch : branch.parent;
		const move = {
			ArrowDown: () => this.select(rows[i + 1]),
			ArrowUp: () => this.select(rows[i - 1]),
			Home: () => this.select(rows[0]),
			End: () => this.select(rows.at(-1)),
			ArrowRight: () => !more && branch.children.size > 0 && (branch.open ? this.select(rows[i + 1]) : this.activate(rows[i])),
			ArrowLeft: () => (!more && branch.open ? this.activate(rows[i]) : above?.parent && this.select({ branch: above })),
			Enter: () => this.activate(rows[i]),
			" ": () => this.activate(rows[i]),
		}[event.key];
		if (!move || event.altKey) return;
		event.preventDefault();
		move();
	}

	tree() {
		const rows = this.rows();
		const at = rows.findIndex((row) => row.branch === this.current?.branch && row.more === this.current.more);
		return h("div.tree", { role: "tree", "aria-label": "Topics" }, rows.map((row, i) => {
			const { branch, more } = row, parent = !more && branch.children.size > 0, depth = branch.depth + Number(Boolean(more));
			return h("div.twig", {
				key: `${more ? depth : ""}:${branch.topic}`, role: "treeitem", tabindex: i === Math.max(0, at) ? 0 : -1, "--depth": depth - 1,
				"aria-level": depth, "aria-selected": i === at, "aria-expanded": parent ? Boolean(branch.open) : undefined,
				class: !more && !branch.open && performance.now() - branch.touched < 700 && "fresh",
				onclick: () => this.activate(row), onkeydown: (event) => this.key(event, rows, i), onfocus: () => (this.current = row),
			}, h("span.fold", parent && icon("right")), more ? h("span.more", `Show more of the other ${count(branch.children.size - branch.shown)}`) : [
				h("span.clip.label", branch.level ? name(branch.level) : h("i.faint", "empty level")),
				h("span.clip.value", branch.message ? glimpse(branch.message) : h("small", plural(branch.topics, "topic"))),
				branch.retained && h("span.pin", { title: "Retained" }, "R"),
			]);
		}));
	}

	/** @param {Branch} branch @param {boolean} below */
	clear(branch, below) {
		const filter = branch.topic + (below ? "/#" : "");
		ask({
			title: below ? "Clear these retained values?" : "Clear this retained value?", action: "Clear", danger: true,
			body: () => h("p", below ? "This removes every retained value that matches " : "This removes the retained value of ", name(filter), ". Subscribers are not told, and it cannot be undone."),
			async run(job) {
				const { done } = await call("retained/clear", { filter }, job.signal);
				branch.clearRetained(below);
				return `Cleared ${plural(done, "retained value")}.`;
			},
		});
	}

	/** @param {Branch} branch */
	showWhole(branch) {
		return act(async () => {
			const [m] = (await call("retained", { filter: branch.topic, limit: 1, preview: 32 << 10 })).messages;
			if (!m) throw new Error("it has no retained value any more");
			ask({ title: "Retained value", wide: true, body: () => [h("p", name(m.topic)), contentView(m)] });
			return null;
		});
	}

	detail() {
		const branch = this.current?.branch;
		if (!branch?.parent) return h("section.card.detail.unchosen", empty("topics", "Choose a topic", "Its latest message shows here. The arrow keys move through the tree."));
		const { message: m, numbers, topic } = branch, parent = branch.children.size > 0;
		return h("section.card.detail.chosen", { "aria-label": "The chosen topic" },
			h("header", h("h2", name(topic)), branch.retained && badge("idle", "retained"),
				button(icon("bad"), () => (this.current = undefined), { class: "tool close", "aria-label": "Close" })),
			h("div.body",
				m && contentView(m),
				numbers.length > 2 && h("div", sparkline(numbers), h("small", `The last ${numbers.length} values seen, from ${Math.min(...numbers)} to ${Math.max(...numbers)}`)),
				facts([
					["Latest", m?.received && `${duration(since(m.received))} ago, ${bytes(m.size)} at QoS ${m.qos}`],
					["Topics", parent && count(branch.topics)],
					["Seen here", plural(branch.messages, "message")],
				]),
				h("div.actions",
					h("a.button", { href: href("publish", { topic }) }, "Publish here"),
					branch.retained && m?.truncated && button("Show more", () => this.showWhole(branch)),
					branch.retained && button("Clear retained", () => this.clear(branch, false), { class: "danger" }),
					parent && button("Clear all retained below", () => this.clear(branch, true), { class: "danger" }))));
	}
}

/** @param {URLSearchParams} query @returns {Page} */
export function topics(query) {
	let shown = new Topics(query.get("filter") || "#");
	/** @param {string} filter */
	const follow = (filter) => {
		shown.rest();
		shown = new Topics(filter || "#");
		remember({ filter });
		return refresh();
	};
	return {
		title: "Topics",
		async refresh() {
			const polled = shown;
			await polled.refresh().finally(() => polled === shown || polled.rest());
		},
		rest: () => shown.rest(),
		view: () => [
			heading("Topics", { note: `${plural(shown.root.topics, "topic")}, retained or seen since this page opened. The live feed has used ${bytes(shown.received)}.` }),
			shown.root.isFull() && notice("warn", "There are more topics than this page keeps. Narrow the filter to see the others."),
			h("div.split",
				h("section.card",
					h("form.toolbar", { onsubmit: (event) => follow(fieldsOf(event.currentTarget)("filter")) },
						input({ name: "filter", class: "search code", "aria-label": "Filter", placeholder: "Filter, such as plant/+/temp or $SYS/#", value: query.get("filter") ?? "" }),
						h("button", "Watch")),
					shown.root.topics > 0 ? shown.tree() : live.loaded && !live.refusal && empty("topics", "Nothing yet", "Whatever is published on ", name(shown.filter), " will show here as it comes."),
					shown.cursor && h("footer.pager", h("span", "There are more retained values."), button("Load more", () => act(async () => void (await shown.loadRetained()))))),
				shown.detail()),
		],
	};
}
