// The dialogs that act on a queue or its messages.

import { call, Failure, open, save, since, unreachable } from "../lib/api.js";
import { h, plain } from "../lib/dom.js";
import { bytes, count, duration, moment, plural } from "../lib/format.js";
import { href } from "../lib/route.js";
import { act, ask, download } from "./dialog.js";
import { bytesOf, ContentEditor, contentView } from "./payload.js";
import { button, facts, field, input, name } from "./ui.js";

/** @typedef {import("./dialog.js").Job} Job */

/** How many messages one call looks at, and how much of a payload a dialog shows. */
const step = 20_000, shownBytes = 32 << 10;

/** Whether an operator can put messages in a queue. @param {Queue} q */
export const takesMessages = (q) => q.durable && !q.orphaned && !q.name.startsWith("history/");

export class QueueActions {
	/** @param {string} queue @param {() => number} depth @param {() => unknown} changed Called when the messages may have changed. */
	constructor(queue, depth, changed) {
		this.queue = queue;
		this.depth = depth;
		this.changed = changed;
	}

	/** Says which messages a choice is of. @param {Choice} choice */
	#scope({ ids, selector }) {
		const which = ids ? h("b", plural(ids.length, "selected message")) : selector ? [h("b", "every message"), " that matches ", name(selector)] : h("b", `every message (${count(this.depth())} now)`);
		return [which, " in ", name(this.queue)];
	}

	/**
	 * Takes a pass in steps. A stop waits for the step under way, so that the count is true.
	 * @param {Job} job @param {string} verb @param {(part: {step: number, cursor?: string}) => Promise<Progress>} run
	 */
	async #pass(job, verb, run) {
		const total = this.depth();
		let seen = 0, done = 0, left = 0, cursor;
		try {
			do {
				const progress = await run({ step, cursor });
				[seen, done, left, cursor] = [seen + progress.seen, done + progress.done, left + (progress.left ?? 0), progress.next];
				job.report(`${verb} ${count(done)}, of ${count(seen)} looked at`, Math.min(1, seen / Math.max(1, total)));
			} while (cursor && !job.signal.aborted);
		} catch (error) {
			if (done > 0 && error instanceof Failure) error.message = `${verb} ${plural(done, "message")}, and then: ${error.message}`;
			throw error;
		} finally {
			this.changed();
		}
		return `${verb} ${plural(done, "message")}${cursor ? ", and stopped" : ""}.${left ? ` ${count(left)} stayed, as their queues have gone or are full.` : ""}`;
	}

	/** A field for a queue's name, which suggests those that can take messages. @param {string} initial */
	#target(initial) {
		/** @type {string[]} */
		let names = [];
		call("queues", { limit: 200 }).then(({ items }) => {
			names = items.filter((q) => takesMessages(q) && q.name !== this.queue && plain(q.name) === q.name).map((q) => q.name).sort();
		}, () => {}); // a name can still be typed
		return () => [
			field("To the queue", input({ name: "to", list: "targets", required: !initial, placeholder: initial })),
			h("datalist", { id: "targets" }, names.map((value) => h("option", { value }))),
		];
	}

	/** @param {Choice} choice */
	purge(choice) {
		ask({
			title: "Purge messages?", action: "Purge", danger: true, stoppable: true,
			body: () => h("p", "This discards ", this.#scope(choice), ", but for any that a consumer holds. It cannot be undone."),
			run: (job) => this.#pass(job, "Purged", (part) => call("queues/purge", { ...choice, ...part })),
		});
	}

	/** @param {Choice} choice */
	move(choice) {
		const target = this.#target("");
		ask({
			title: "Move messages", action: "Move", stoppable: true,
			body: () => [h("p", "This moves ", this.#scope(choice), " to the end of another queue."), target()],
			run: (job) => this.#pass(job, "Moved", (part) => call("queues/move", { ...choice, ...part, to: job.field("to") })),
		});
	}

	/** @param {Choice} choice */
	retry(choice) {
		ask({
			title: "Retry dead letters", action: "Retry", stoppable: true,
			body: () => h("p", "This sends ", this.#scope(choice), " back to the queue that it came from."),
			run: (job) => this.#pass(job, "Sent back", (part) => call("queues/retry", { ...choice, ...part })),
		});
	}

	/** @param {Choice} choice */
	export(choice) {
		ask({
			title: "Export messages", action: "Export", stoppable: true,
			body: () => h("p", "This saves ", this.#scope(choice), " as JSON Lines. They stay in the queue."),
			run: async (job) => `Exported ${await download(job, "queues/export", choice, this.queue + ".jsonl")}.`,
		});
	}

	import() {
		ask({
			title: "Import messages", action: "Import",
			body: () => [
				h("p", "This adds the messages of an export to the end of ", name(this.queue), "."),
				field("File", h("input", { type: "file", name: "file", required: true })),
				field("Messages to skip", input({ type: "number", name: "skip", min: 0, placeholder: "0" }), "To go on with an import that stopped partway."),
			],
			run: async (job) => {
				const file = /** @type {File} */ (new FormData(job.form).get("file"));
				job.report(`Sending ${bytes(file.size)}`);
				const query = new URLSearchParams({ queue: this.queue, skip: job.field("skip") || "0" });
				const response = await open("queues/import?" + query, file).finally(this.changed);
				/** @type {Progress} */
				const { done } = await response.json().catch(unreachable);
				return `Imported ${plural(done, "message")}.`;
			},
		});
	}

	replay() {
		ask({
			title: "Replay messages", action: "Replay",
			body: () => [
				h("p", "This puts back the recent messages that ", name(this.queue), " no longer holds. It needs a retention time in the configuration."),
				field("From the last", input({ name: "within", required: true, value: "30m" }), "Such as 30m, 12h or 7d."),
			],
			run: async (job) => {
				const { done } = await call("queues/replay", { queue: this.queue, within: job.field("within") }, job.signal).finally(this.changed);
				return `Put back ${plural(done, "message")}.`;
			},
		});
	}

	delete() {
		ask({
			title: "Delete this queue?", action: "Delete", danger: true,
			body: () => h("p", "This deletes ", name(this.queue), " and the ", h("b", plural(this.depth(), "message")), " in it. It cannot be undone."),
			run: async () => {
				await call("queues/delete", { queue: this.queue });
				location.hash = href("queues");
				return ["Deleted ", name(this.queue), "."];
			},
		});
	}

	/** @param {string} id @param {number} preview */
	async #fetch(id, preview) {
		const { messages } = await call("queues/browse", { queue: this.queue, ids: [id], limit: 1, preview });
		if (messages.length === 0) throw new Error("that message has left the queue");
		return messages[0];
	}

	/** @param {Message} listed */
	async show(listed) {
		const id = listed.id ?? "";
		let m = listed;
		// One that has been delivered meanwhile is still shown, as far as it was listed.
		if (m.truncated) m = await this.#fetch(id, shownBytes).catch(() => listed);
		const at = (/** @type {string | undefined} */ time) => time && moment(time);
		ask({
			title: "Message " + id, wide: true,
			body: () => [
				facts([
					["Topic", name(m.topic)],
					["Received", m.received && `${moment(m.received)}, ${duration(since(m.received))} ago`],
					["Size", `${bytes(m.size)}, at QoS ${m.qos}${m.retain ? ", retained" : ""}`],
					["Expires", at(m.expires)],
					["Scheduled for", at(m.due)],
					["Failed deliveries", m.attempts],
					["In flight", m.in_flight && "A consumer has it, and has not acknowledged it"],
				]),
				contentView(m),
			],
			buttons: () => [
				button("Save payload", () => act(async () => void save(new Blob([bytesOf(m.truncated ? await this.#fetch(id, 0) : m)]), `message-${id}.bin`))),
				button("Copy with edits", () => this.#copy(id, m)),
			],
		});
	}

	/** @param {string} id @param {Message} m */
	#copy(id, m) {
		const editor = new ContentEditor(m), target = this.#target("This one, by default");
		/** @type {string | undefined} */
		let topic;
		ask({
			title: "Send a copy", action: "Send the copy", wide: true,
			body: () => [target(), field("Topic", input({ value: m.topic, required: true, oninput: (event) => (topic = event.currentTarget.value) })), editor.view()],
			run: async (job) => {
				await call("queues/copy", { queue: this.queue, id, to: job.field("to"), topic, ...editor.edits() });
				this.changed();
				return "Sent the copy. The original stays where it is.";
			},
		});
	}
}
