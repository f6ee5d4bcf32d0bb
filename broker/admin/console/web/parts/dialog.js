// Dialogs, which ask and then show the work's progress, and the note that says how it went.

import { explain, open, pieces, save } from "../lib/api.js";
import { draw, focus, h, redraw } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { refresh } from "../lib/live.js";
import { button, buttonIf, fieldsOf, problem } from "./ui.js";

/**
 * @typedef {object} Job
 * @property {(key: string) => string} field What the user entered.
 * @property {HTMLFormElement} form
 * @property {AbortSignal} signal Set off when the user stops it.
 * @property {(text: string, part?: number) => void} report Shows how far it has got.
 *
 * @typedef {object} Question
 * @property {string} title
 * @property {() => Child} body
 * @property {string} [action] The label of the button that runs it. Without one, the dialog only shows something.
 * @property {(job: Job) => Promise<Child>} [run] Returns what to say once it is done.
 * @property {boolean} [danger] It destroys something, so Enter at first cancels.
 * @property {boolean} [stoppable] run heeds the signal.
 * @property {() => Child} [buttons]
 * @property {boolean} [wide]
 */

/** @type {(Question & {key: string, error: string, work?: AbortController, progress?: {text: string, part?: number}}) | undefined} */
let asked;
/** @type {Element | null} */
let opener = null;
/** @type {{text: Child, failed: boolean} | undefined} */
let note;
let noteTimer = 0, serial = 0;

/** @param {Child} text @param {boolean} [failed] */
export function say(text, failed = false) {
	note = { text, failed };
	clearTimeout(noteTimer);
	noteTimer = window.setTimeout(() => (note = undefined), failed ? 15_000 : 6000);
	redraw();
}

/** Does something that needs no question, and says how it went. @param {() => Promise<Child>} run */
export async function act(run) {
	await run().then((text) => text && say(text), (error) => say(explain(error), true));
	await refresh();
}

/** Opens a dialog, in place of any other. @param {Question} question */
export function ask(question) {
	if (!asked) opener = document.activeElement;
	asked = { ...question, key: String(serial++), error: "" };
	draw();
	document.querySelector("dialog")?.showModal();
	const first = "dialog :is(input, textarea)";
	focus(document.querySelector(first) ? first : question.run && !question.danger ? "dialog [type=submit]" : "dialog .cancel");
}

/** Closes the dialog. Work that can be stopped stops. */
export function dismiss() {
	if (!asked) return;
	if (asked.stoppable) asked.work?.abort();
	asked = undefined;
	draw();
	if (opener instanceof HTMLElement && opener.isConnected) opener.focus();
	else focus("h1");
}

/** @param {HTMLFormElement} form */
async function submit(form) {
	const mine = asked;
	if (!mine?.run || mine.work) return;
	const { signal } = (mine.work = new AbortController());
	mine.error = "";
	try {
		say(await mine.run({ form, field: fieldsOf(form), signal, report: (text, part) => ((mine.progress = { text, part }), redraw()) }));
		if (asked === mine) dismiss();
	} catch (error) {
		mine.error = signal.aborted ? "Stopped." : explain(error);
		if (asked !== mine) say(mine.error, true);
	}
	mine.work = mine.progress = undefined;
	await refresh();
}

function dialogView() {
	if (!asked) return null;
	const { key, title, body, action, danger, buttons, wide, work, stoppable, progress, error } = asked;
	return h("dialog", { key, class: wide && "wide-dialog", "aria-labelledby": "dialog-title", onclose: () => asked?.key === key && dismiss() },
		h("form", { onsubmit: (event) => submit(event.currentTarget) },
			h("h2", { id: "dialog-title", tabindex: -1 }, title),
			body(),
			work && h("div.progress", h("progress", { value: progress?.part, "aria-label": "Progress" }), h("small", progress?.text ?? "Working…")),
			problem(error),
			h("footer.actions",
				buttons?.(),
				button(work && stoppable ? "Stop" : action && !work ? "Cancel" : "Close", dismiss, { class: "cancel" }),
				action && buttonIf(action, !work, () => {}, { type: "submit", class: danger ? "primary danger" : "primary" }))));
}

export const overlays = () => [dialogView(), h("div.toasts", { role: "status" }, note && h("p.toast", { class: note.failed && "bad" }, note.text))];

/**
 * Saves a call's answer as a file, but only if all of it comes. It returns the size.
 * @param {Job} job @param {string} path @param {object} request @param {string} file
 */
export async function download(job, path, request, file) {
	const chunk = 8 << 20;
	/** @type {Blob[]} The browser can keep these on disk. */
	const chunks = [];
	let held = [], size = 0;
	for await (const piece of pieces(await open(path, request, job.signal))) {
		held.push(piece);
		if ((size += piece.length) > chunk * (chunks.length + 1)) {
			chunks.push(new Blob(held));
			held = [];
		}
		job.report(`${bytes(size)} so far`);
	}
	save(new Blob([...chunks, ...held]), file);
	return bytes(size);
}
