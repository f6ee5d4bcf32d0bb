// Payloads and headers: showing them, and editing them.

import { draw, focus, h, unseenIn } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { button, choice, facts, input, name, notice } from "./ui.js";

/** @param {Content} content */
export function bytesOf({ payload, payload_base64 }) {
	return payload_base64 ? Uint8Array.from(atob(payload_base64), (c) => c.charCodeAt(0)) : new TextEncoder().encode(payload);
}

/** @param {Uint8Array} data */
const hex = (data) => Array.from(data, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} data */
function dump(data) {
	const lines = [];
	for (let at = 0; at < data.length; at += 8) {
		const row = data.subarray(at, at + 8);
		const text = String.fromCharCode(...row.map((byte) => (byte >= 32 && byte < 127 ? byte : 46)));
		lines.push(`${at.toString(16).padStart(4, "0")}  ${hex(row).padEnd(23)}  ${text}`);
	}
	return lines.join("\n");
}

/** Indents JSON token by token, as parsing it would round long numbers and drop repeated keys. @param {string} text */
function indent(text) {
	try {
		if (typeof JSON.parse(text) !== "object") return text;
	} catch {
		return text;
	}
	let depth = 0;
	const line = () => "\n" + "  ".repeat(Math.min(depth, 20));
	return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/gs, (token) => {
		if (token === "{" || token === "[") return (depth++, token + line());
		if (token === "}" || token === "]") return (depth--, line() + token);
		return token === "," ? token + line() : token === ":" ? ": " : token.trim();
	});
}

/** The start of a payload, for one line. @param {Message} m */
export function glimpse(m) {
	if (m.size === 0) return h("i.faint", "empty");
	return m.payload_base64 ? h("span.name.faint", "hex ", hex(bytesOf(m).subarray(0, 24))) : name([...(m.payload ?? "")].slice(0, 160).join(""));
}

/** @type {WeakMap<Message, string>} */
const laidOut = new WeakMap();

/** A payload in full, as far as it is known, and its headers. @param {Message} m */
export function contentView(m) {
	if (!laidOut.has(m)) laidOut.set(m, m.payload_base64 ? dump(bytesOf(m)) : indent(m.payload ?? ""));
	return [
		m.size > 0 && h("pre.payload", { tabindex: 0, role: "group", "aria-label": "Payload" }, laidOut.get(m)),
		m.truncated && h("small", `This is the start of ${bytes(m.size)}.`),
		m.headers && [h("h3", "Headers"), facts(m.headers.map(([key, value]) => [name(key), name(value)]))],
	];
}

/** Edits a message. What the user leaves alone stays byte for byte, which a form's fields would not see to. */
export class ContentEditor {
	#changed = { payload: false, headers: false };
	#serial = 0;

	/** @param {Content & {truncated?: boolean}} from */
	constructor(from) {
		this.fixed = Boolean(from.truncated);
		this.format = from.payload_base64 ? "hex" : "text";
		this.text = from.payload_base64 ? hex(bytesOf(from)) : (from.payload ?? "");
		this.headers = (from.headers ?? []).map((pair) => ({ key: String(this.#serial++), pair: [...pair] }));
	}

	/** The parts that have been edited. @returns {Content} */
	edits() {
		const pairs = this.headers.map(({ pair }) => /** @type {[string, string]} */ (pair)).filter(([key, value]) => key || value);
		return { ...(this.#changed.payload && this.#payload()), ...(this.#changed.headers && { headers: pairs }) };
	}

	/** @returns {Content} */
	#payload() {
		if (this.format === "text") return { payload: this.text };
		const digits = this.text.replace(/\s/g, "");
		if (this.format === "hex") {
			if (digits.length % 2 || /[^\da-f]/i.test(digits)) throw new Error("the payload is not pairs of hex digits");
			return { payload_base64: btoa(digits.replace(/../g, (pair) => String.fromCharCode(parseInt(pair, 16)))) };
		}
		try {
			return { payload_base64: btoa(atob(digits)) };
		} catch {
			throw new Error("the payload is not base64");
		}
	}

	/** @param {() => unknown} change @param {string} focused */
	#changeRows(change, focused) {
		change();
		this.#changed.headers = true;
		draw();
		focus(focused, true);
	}

	view() {
		const unseen = unseenIn([this.text, ...this.headers.flatMap(({ pair }) => pair)].join("\n"));
		return [
			unseen && notice("warn", "There are characters here that the fields do not show: ", name(unseen)),
			this.fixed ? h("p.note", "The payload is too large to edit here, and is copied as it is.") : h("div.field",
				h("div.spread",
					h("label", { for: "payload" }, h("span", "Payload")),
					choice("Written as", [["text", "Text"], ["hex", "Hex"], ["base64", "Base64"]], this.format, (format) => {
						this.format = format;
						this.#changed.payload = true;
					})),
				h("textarea", { id: "payload", rows: 7, spellcheck: "false", autocapitalize: "none", value: this.text, oninput: (event) => {
					this.text = event.currentTarget.value;
					this.#changed.payload = true;
				} })),
			h("div.field.headers",
				this.headers.length > 0 && h("span", "Headers"),
				this.headers.map(({ key, pair }, row) => h("div.header-row", { key, id: "header-" + key },
					["name", "value"].map((part, i) => input({ "aria-label": `Header ${row + 1} ${part}`, placeholder: part, value: pair[i], oninput: (event) => {
						pair[i] = event.currentTarget.value;
						this.#changed.headers = true;
					} })),
					button("Remove", () => this.#changeRows(() => this.headers.splice(row, 1), ".add-header"), { "aria-label": `Remove header ${row + 1}` }))),
				button("Add a header", () => {
					const key = String(this.#serial++);
					this.#changeRows(() => this.headers.push({ key, pair: ["", ""] }), `#header-${key} input`);
				}, { class: "add-header" })),
		];
	}
}
