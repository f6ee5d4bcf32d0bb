import { call, explain } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { say } from "../parts/dialog.js";
import { ContentEditor } from "../parts/payload.js";
import { card, choice, empty, field, fieldsOf, heading, input, name, problem, table } from "../parts/ui.js";

/** @param {URLSearchParams} query @returns {Page} */
export function publish(query) {
	const editor = new ContentEditor({});
	let kind = "topic", qos = "1", retain = false, error = "", busy = false, serial = 0;
	/** @type {{key: string, to: string, at: string}[]} */
	let sent = [];

	/** @param {HTMLFormElement} form */
	async function send(form) {
		if (busy) return;
		const to = fieldsOf(form)("to");
		[busy, error] = [true, ""];
		try {
			const where = kind === "topic" ? { topic: to } : { destination: "/queue/" + to.replace(/^\/?queue\//, "") };
			await call("publish", { ...where, qos: Number(qos), retain: retain && kind === "topic", ...editor.edits() });
			sent = [{ key: String(serial++), to: where.topic ?? where.destination, at: new Date().toISOString() }, ...sent.slice(0, 9)];
			say(["Published to ", name(to), "."]);
		} catch (failure) {
			error = explain(failure);
		}
		busy = false;
	}

	return {
		title: "Publish",
		view: () => [
			heading("Publish", { note: "The message is routed as a client's would be, over the bridges too" }),
			h("div.split",
				h("form.card.form", {
					onsubmit: (event) => send(event.currentTarget),
					onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && (event.preventDefault(), document.querySelector("form")?.requestSubmit()),
				},
					choice("Send to", [["topic", "To a topic"], ["queue", "To a queue"]], kind, (value) => (kind = value)),
					field(kind === "topic" ? "Topic" : "Queue",
						input({ name: "to", class: "code", required: true, placeholder: kind === "topic" ? "plant/press/setpoint" : "jobs", value: query.get("topic") ?? "" })),
					editor.view(),
					problem(error),
					h("div.spread",
						h("div.actions",
							choice("QoS", ["0", "1", "2"].map((level) => [level, "QoS " + level]), qos, (value) => (qos = value)),
							kind === "topic" && h("label.check", h("input", { type: "checkbox", checked: retain, oninput: () => (retain = !retain) }), "Retain")),
						h("button.primary", { "aria-disabled": busy }, "Publish"))),
				card("Sent from this page", null, sent.length === 0
					? empty("publish", "Nothing yet", "Ctrl+Enter publishes from any field.")
					: table(sent, (one) => one.key, [["To", (one) => name(one.to), "main"], ["At", (one) => moment(one.at).slice(11), "figure"]]))),
		],
	};
}
