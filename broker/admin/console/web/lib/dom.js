// Views are descriptions, made afresh at each draw and patched into the page, so that an element keeps its focus, its
// selection and what has been typed in it. Strings only ever become text nodes and attribute values, and any
// character in them that would hide, or reorder its neighbours, is spelled out.

const unseen = /((?:(?!(?<=\p{Emoji})\ufe0f)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])+)/u;
const shapes = new Set(["svg", "path"]);
const spoken = new Set(["title", "aria-label", "aria-valuetext"]);

/** @param {string} run */
function spell(run) {
	/** @type {Record<string, string>} */
	const short = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
	return [...run].map((c) => short[c] ?? "U+" + c.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")).join(" ");
}

/** Spells out unseen characters where there can be no markup. @param {string} text */
export const plain = (text) => text.split(unseen).map((part, i) => (i % 2 ? `‹${spell(part)}›` : part)).join("");

/** The unseen characters in a text of several lines, each once. @param {string} text */
export const unseenIn = (text) => [...new Set(text.replace(/[\n\t]/g, "").split(unseen).filter((_, i) => i % 2).join(""))].join("");

export class Tag {
	/** @param {string} selector @param {Props} props @param {Child[]} children */
	constructor(selector, props, children) {
		this.selector = selector;
		this.props = props;
		this.children = children;
	}
}

/**
 * Describes an element.
 * @param {string} selector Its name and any classes, as in "p.note".
 * @param {Props | Child} [first]
 * @param {Child[]} children
 */
export function h(selector, first, ...children) {
	if (first && typeof first === "object" && !Array.isArray(first) && !(first instanceof Tag)) return new Tag(selector, first, children);
	return new Tag(selector, {}, [first, ...children]);
}

/**
 * Lists children by a key: their own, or else their place, which a sibling that comes and goes does not change.
 * @param {Child[]} children @param {string} path @param {boolean} lines Whether line breaks and tabs stand as they are.
 * @param {Map<string, Tag | string>} out
 */
function flatten(children, path, lines, out) {
	children.forEach((child, i) => {
		if (Array.isArray(child)) flatten(child, `${path}${i}.`, lines, out);
		else if (child instanceof Tag) out.set(`${path}${child.props.key ?? i} ${child.selector}`, child);
		else if (child || child === 0) {
			let n = 0;
			for (const [j, piece] of (lines ? String(child).split(/([\n\t]+)/) : [String(child)]).entries()) {
				for (const [k, part] of (j % 2 ? [piece] : piece.split(unseen)).entries()) {
					if (k % 2) out.set(`${path}${i}-${n++}!`, h("span.unseen", spell(part)));
					else if (part) out.set(`${path}${i}-${n++}`, part);
				}
			}
		}
	});
	return out;
}

/** @type {WeakMap<Node, Map<string, ChildNode>>} */
const childrenOf = new WeakMap();
/** @type {WeakMap<EventTarget, Props>} */
const propsOf = new WeakMap();

/** @param {Event} event */
function dispatch(event) {
	const handler = event.currentTarget && propsOf.get(event.currentTarget)?.["on" + event.type];
	if (event.type === "submit") event.preventDefault();
	if (typeof handler === "function") Promise.resolve(handler(event)).finally(redraw);
	redraw();
}

/** @param {HTMLElement | SVGElement} element @param {Props} props */
function assign(element, props) {
	const old = propsOf.get(element) ?? {};
	propsOf.set(element, props);
	for (const name of Object.keys({ ...old, ...props })) {
		const value = props[name];
		if (name === "checked" && element instanceof HTMLInputElement) element.checked = Boolean(value);
		else if (value === old[name] || name === "key") continue;
		else if (name.startsWith("on")) element.addEventListener(name.slice(2), dispatch);
		else if (name.startsWith("--")) element.style.setProperty(name, String(value));
		else if (name === "value" && element instanceof HTMLTextAreaElement) element.defaultValue = String(value);
		else if (value === undefined || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
		else element.setAttribute(name, spoken.has(name) ? plain(String(value)) : String(value));
	}
}

/** @param {Element} parent @param {Child[]} children */
function patch(parent, children) {
	const wanted = flatten(children, "", parent.tagName === "PRE", new Map());
	const nodes = childrenOf.get(parent) ?? new Map();
	childrenOf.set(parent, nodes);
	for (const [key, node] of nodes) {
		if (!wanted.has(key)) {
			nodes.delete(key);
			node.remove();
		}
	}
	let next = parent.firstChild;
	for (const [key, child] of wanted) {
		let node = nodes.get(key);
		if (typeof child === "string") {
			node ??= new Text();
			if (node.data !== child) node.data = child;
		} else {
			const [name, ...classes] = child.selector.split(".");
			node ??= shapes.has(name) ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
			assign(node, { ...child.props, class: [...classes, child.props.class].filter(Boolean).join(" ") || undefined });
			patch(node, child.children);
		}
		nodes.set(key, node);
		if (node === next) next = node.nextSibling;
		else parent.insertBefore(node, next);
	}
}

/** @type {() => Child} */
let view = () => null;
let due = false;

/** Draws at once, for a caller that needs the new elements. */
export function draw() {
	due = false;
	const focused = document.activeElement;
	patch(/** @type {Element} */ (document.getElementById("app")), [view()]);
	if (focused === document.activeElement || !(focused instanceof HTMLElement)) return;
	// It has been moved, which drops the focus, or it has gone.
	if (focused.isConnected) focused.focus({ preventScroll: true });
	else focus(document.querySelector("dialog[open]") ? "dialog[open] h2" : "h1");
}

/** Draws soon. That happens by itself after any handler. */
export function redraw() {
	if (!due) setTimeout(() => due && draw());
	due = true;
}

/** @param {() => Child} root */
export function mount(root) {
	view = root;
	draw();
}

/** @param {string} selector @param {boolean} [scroll] */
export function focus(selector, scroll = false) {
	const element = document.querySelector(selector);
	if (element instanceof HTMLElement) element.focus({ preventScroll: !scroll });
}
