// The topics that have been seen, as a tree of bounded size.

/** How many topics are kept, and how many characters of their names. */
const maxTopics = 20_000, maxCharacters = 4_000_000;
/** How many levels are told apart, and how many recent numbers each topic keeps. */
const maxLevels = 12, maxNumbers = 120;
/** A branch shows this many children at a time. */
export const batch = 100;

const order = new Intl.Collator("en", { numeric: true });

export class Branch {
	/** @type {Map<string, Branch>} */
	children = new Map();
	/** @type {Branch[] | undefined} */
	#sorted;
	#characters = 0;
	/** @type {Message | undefined} The latest. */
	message;
	retained = false;
	/** Messages since the page was opened, and topics, here and below. */
	messages = 0;
	topics = 0;
	/** @type {number[]} */
	numbers = [];
	/** When a message last came here or below. */
	touched = -Infinity;
	/** @type {boolean | undefined} What the user chose. */
	open;
	shown = batch;
	topic = "";
	depth = 0;

	/** @param {string} level @param {Branch} [parent] */
	constructor(level, parent) {
		this.level = level;
		this.parent = parent;
		this.topic = parent?.parent ? `${parent.topic}/${level}` : level;
		this.depth = parent ? parent.depth + 1 : 0;
	}

	sorted() {
		return (this.#sorted ??= [...this.children.values()].sort((a, b) => order.compare(a.level, b.level)));
	}

	/** Finds a topic below the root, or adds it if there is room. @param {string} topic */
	#reach(topic) {
		const levels = topic.split("/");
		if (levels.length > maxLevels) levels.push(levels.splice(maxLevels - 1).join("/"));
		/** @type {Branch} */
		let at = this;
		for (const level of levels) {
			let child = at.children.get(level);
			if (!child) {
				if (this.isFull()) return undefined;
				at.children.set(level, (child = new Branch(level, at)));
				at.#sorted = undefined;
			}
			at = child;
		}
		return at;
	}

	isFull() {
		return this.topics >= maxTopics || this.#characters >= maxCharacters;
	}

	/** Notes a message, at the root. @param {Message} m @param {number} count How many it stands for: 0 for a stored value. */
	add(m, count) {
		const leaf = this.#reach(m.topic);
		if (!leaf) return;
		if (count === 0 || m.retain) leaf.retained = m.size > 0;
		const fresh = !leaf.message;
		if (!fresh && count === 0) return; // the live one is newer
		leaf.message = m;
		if (fresh) this.#characters += m.topic.length;
		const number = m.payload?.trim() && !m.truncated ? Number(m.payload) : NaN;
		if (Number.isFinite(number)) leaf.numbers = [...leaf.numbers.slice(1 - maxNumbers), number];
		for (let /** @type {Branch | undefined} */ at = leaf; at; at = at.parent) {
			at.messages += count;
			at.topics += Number(fresh);
			if (count > 0) at.touched = performance.now();
		}
	}

	/** Notes that retained values have been cleared. @param {boolean} below */
	clearRetained(below) {
		this.retained = false;
		if (below) this.children.forEach((child) => child.clearRetained(true));
	}
}
