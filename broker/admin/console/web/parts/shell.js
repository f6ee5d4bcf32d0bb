// What is around every page: the navigation, the state of the connection, and the shortcuts.

import { call, login, setSession } from "../lib/api.js";
import { focus, h } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { isSlow, live, refresh, togglePause } from "../lib/live.js";
import { href } from "../lib/route.js";
import { ask, say } from "./dialog.js";
import { icon } from "./icons.js";
import { button, facts, problem } from "./ui.js";
import { verdict } from "./verdict.js";

/** @typedef {{id: import("./icons.js").Icon, label: string, key: string, open: (query: URLSearchParams) => Page}} Section */

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("weir-theme") ?? "";

/** Changes between light and dark. A choice that is the system's own goes on following the system. */
function changeTheme() {
	const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
	const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
	localStorage.setItem("weir-theme", (root.dataset.theme = next === system ? "" : next));
}

async function logOut() {
	const notice = await call("logout", {}).then(() => "", () => "The gateway was not told, so the session lapses there in 12 hours. This browser has forgotten it.");
	setSession(undefined, notice);
}

let shortcuts = localStorage.getItem("weir-shortcuts") !== "off";

/** @param {Section[]} sections */
function help(sections) {
	const keys = (/** @type {string[]} */ ...names) => names.map((key) => h("kbd", key));
	ask({
		title: "Keys",
		body: () => [
			facts([
				...sections.map(({ key, label }) => /** @type {[Child, Child]} */ ([keys("g", key), label])),
				[keys("/"), "The page's search, filter or selector"],
				[keys("."), "Pause or resume live updates"],
				[keys("←", "→"), "Move in a chart or the topic tree"],
				[keys("?"), "This list"],
			]),
			h("label.check", h("input", { type: "checkbox", checked: shortcuts, oninput: () => localStorage.setItem("weir-shortcuts", (shortcuts = !shortcuts) ? "on" : "off") }), "Use these shortcuts"),
		],
	});
}

let leader = false;

/** @param {KeyboardEvent} event @param {Section[]} sections */
export function shortcut(event, sections) {
	const typing = event.target instanceof Element && event.target.matches("textarea, input:not([type=checkbox], [type=radio])");
	if (!shortcuts || typing || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
	const section = leader && sections.find(({ key }) => key === event.key);
	leader = !leader && event.key === "g";
	if (section) location.hash = href(section.id);
	else if (event.key === "/") focus(".search", true);
	else if (event.key === "?") help(sections);
	else if (event.key === ".") (togglePause(), say(live.paused ? "Live updates are paused." : "Live updates are on."));
	else return;
	event.preventDefault();
}

/** Says so if what is shown is not current. */
function staleness() {
	const age = h("span", { "aria-hidden": true }, `What you see is ${duration((Date.now() - live.updated) / 1000)} old.`);
	if (live.unreachable) return h("p.notice.bad", h("span", h("b", "The gateway does not answer. "), age), button("Try now", refresh));
	if (live.paused) return h("p.notice.idle", h("span", h("b", "Live updates are paused. "), age), button("Go live", togglePause));
	return isSlow() && h("p.notice.warn", h("span", h("b", "The gateway is slow to answer. "), age));
}

/** @param {Section[]} sections @param {Section} section @param {Page} page @param {string} key Tells one visit to a page from the next. */
export function shell(sections, section, page, key) {
	const { status } = live, stale = staleness();
	const concerns = status?.attention.length ?? 0;
	/** @param {import("./icons.js").Icon} picture @param {string} label @param {() => unknown} act @param {string} [classes] */
	const tool = (picture, label, act, classes = "") => button(icon(picture), act, { class: "tool " + classes, title: label, "aria-label": label });
	return h("div.shell", { class: stale && (live.paused ? "still" : "still stale") },
		button("Skip to the page", () => focus("h1"), { class: "skip" }),
		h("header.side",
			h("div.brand", h("img", { src: "icon.svg", alt: "" }), h("div", h("strong", "Weir"), h("small.clip", status?.name ?? location.host))),
			h("nav", { "aria-label": "Pages" }, sections.map(({ id, label }) => h("a", { href: href(id), "aria-current": id === section.id ? "page" : undefined },
				icon(id), h("span", label),
				id === "overview" && status && concerns > 0 && h("span.count", { class: verdict(status).tone === "bad" ? "bad" : "warn" }, concerns, h("span.hidden", " to look at"))))),
			h("div.account",
				h("p", h("span.pulse", { class: live.unreachable ? "bad" : stale ? "idle" : "good" }), live.unreachable ? "Unreachable" : live.paused ? "Paused" : stale ? "Waiting" : "Live",
					h("small.clip.wide", login.session?.user || "by link")),
				h("div.tools",
					tool(live.paused ? "play" : "pause", live.paused ? "Resume live updates" : "Pause live updates", togglePause),
					tool("theme", "Change between light and dark", changeTheme),
					tool("keys", "Keys", () => help(sections), "wide"),
					tool("leave", "Log out", logOut)))),
		h("main",
			h("div.staleness", { role: "status" }, stale),
			h("div.page", { key, "aria-busy": !live.loaded }, page.view(), problem(live.refusal))));
}
