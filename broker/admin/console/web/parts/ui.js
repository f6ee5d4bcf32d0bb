// The small pieces that pages are made of.

import { h } from "../lib/dom.js";
import { causes, count } from "../lib/format.js";
import { href } from "../lib/route.js";
import { icon } from "./icons.js";

/** A name may be 64 KiB long, and a page of those would hang the browser. */
const longestName = 1000;

/** @param {string} text */
export const shorten = (text) => [text.slice(0, longestName), text.length > longestName && h("i.faint", `… and ${count(text.length - longestName)} more`)];

/** Text that a client chose, set apart so that it cannot reorder what is around it. @param {string} text */
export const name = (text) => h("bdi.name", shorten(text));

/** @param {string} queue */
export const queueLink = (queue) => h("a", { href: href("queues", { name: queue }) }, name(queue));

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h("span.badge", { class: tone }, text);

/** @param {Child} label @param {() => unknown} onclick @param {Props} [props] */
export const button = (label, onclick, props) => h("button", { type: "button", onclick, ...props }, label);

/**
 * A button that may have nothing to do for now. It is not disabled, which would drop the focus.
 * @param {Child} label @param {boolean} usable @param {() => unknown} onclick @param {Props} [props]
 */
export const buttonIf = (label, usable, onclick, props) => button(label, () => usable && onclick(), { "aria-disabled": !usable, ...props });

/** @param {Child} title @param {{note?: Child, back?: string, actions?: Child}} [parts] back is the page above. */
export function heading(title, { note, back, actions } = {}) {
	return h("header.heading",
		h("div", back && h("a.back", { href: href(back) }, back, icon("right")), h("h1", { tabindex: -1 }, title), note && h("p.note", note)),
		actions && h("div.actions", actions));
}

/** @param {Child} title @param {Child} aside @param {Child[]} body */
export const card = (title, aside, ...body) => h("section.card", h("header", h("h2", title), aside), body);

/** @param {import("./icons.js").Icon} picture @param {Child} title @param {Child[]} text */
export const empty = (picture, title, ...text) => h("div.empty", icon(picture), h("strong", title), h("p", text));

/** @param {Tone} tone @param {Child[]} text */
export const notice = (tone, ...text) => h("p.notice", { class: tone }, text);

/** Says what has gone wrong, if anything has. @param {string} text */
export const problem = (text) => text && h("p.notice.bad", { role: "alert" }, text);

/** Lists the pairs that have a value. @param {[Child, Child][]} pairs */
export const facts = (pairs) => h("dl.facts", pairs.map(([term, value]) => (value || value === 0) && h("div", h("dt", term), h("dd", value))));

/** Says what became of the messages that were not delivered, or is "". @param {Losses} of */
export function losses({ dropped, refused, moved }) {
	return Object.entries({ Dropped: dropped, Refused: refused, Moved: moved }).map(([kind, counts]) => causes(counts) && `${kind}: ${causes(counts)}. `).join("");
}

/** @param {[label: string, value: Child, note?: Child][]} figures */
export const stats = (figures) => h("dl.stats", figures.map(([label, value, note]) => h("div", h("dt", label), h("dd", h("b", value), h("small", note)))));

/** @param {string} label @param {number} part From 0 to 1. */
export function meter(label, part) {
	const percent = Math.min(100, Math.round(100 * part));
	return h("div.meter", { role: "meter", "aria-label": label, "aria-valuenow": percent, class: part >= 0.95 ? "bad" : part >= 0.8 && "warn", "--part": percent + "%" });
}

/**
 * @template Row
 * @param {Row[]} rows @param {(row: Row) => string} key
 * @param {[title: Child, cell: (row: Row) => Child, classes?: string][]} columns
 * The classes are "figure" for numbers, "wide" for a column that a phone does without, and "main" for one that takes the spare room.
 */
export function table(rows, key, columns) {
	return h("table",
		h("thead", h("tr", columns.map(([title, , classes]) => h("th", { scope: "col", class: classes }, title)))),
		h("tbody", rows.map((row) => h("tr", { key: key(row) }, columns.map(([, cell, classes]) => h("td", { class: classes }, cell(row)))))));
}

/** @param {Props} props */
export const input = (props) => h("input", { autocomplete: "off", autocapitalize: "none", spellcheck: "false", ...props });

/** @param {string} label @param {Child} control @param {Child} [hint] */
export const field = (label, control, hint) => h("div.field", h("label", h("span", label), control), hint && h("small", hint));

/**
 * A choice of one from a few.
 * @param {string} label @param {[value: string, text: string][]} options @param {string} chosen @param {(value: string) => unknown} choose
 */
export function choice(label, options, chosen, choose) {
	return h("div.choice", { role: "radiogroup", "aria-label": label }, options.map(([value, text]) =>
		h("label", h("input", { type: "radio", name: label, checked: value === chosen, oninput: () => choose(value) }), text)));
}

/** Reads a form's fields. @param {HTMLFormElement} form */
export function fieldsOf(form) {
	const data = new FormData(form);
	return (/** @type {string} */ key) => String(data.get(key) ?? "");
}
