import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { refresh } from "../lib/live.js";
import { buttonIf, input } from "./ui.js";

const limit = 50;

/**
 * A list that the gateway searches and pages.
 * @template Item
 */
export class PagedList {
	/** @type {Item[]} */
	items = [];
	total = 0;
	offset = 0;
	#typing = 0;

	/** @param {string} search @param {(paging: Paging) => Promise<Listing<Item>>} fetch */
	constructor(search, fetch) {
		this.search = search;
		this.fetch = fetch;
	}

	async refresh() {
		const { items, total } = await this.fetch({ search: this.search, offset: this.offset, limit });
		if (items.length === 0 && this.offset > 0) {
			this.offset = Math.max(0, Math.ceil(total / limit) - 1) * limit; // the list has shrunk
			await this.refresh();
		} else Object.assign(this, { items, total });
	}

	/** @param {number} offset */
	goTo(offset) {
		this.offset = offset;
		return refresh();
	}

	/** @param {string} label @param {() => void} changed */
	searchBox(label, changed) {
		return input({
			type: "search", class: "search", placeholder: label, "aria-label": label, value: this.search,
			oninput: (event) => {
				this.search = event.currentTarget.value;
				changed();
				clearTimeout(this.#typing);
				this.#typing = window.setTimeout(() => this.goTo(0), 200);
			},
		});
	}

	pager() {
		const { offset, total, items } = this;
		return total > limit && h("footer.pager",
			h("span", `${count(offset + 1)} to ${count(offset + items.length)} of ${count(total)}`),
			buttonIf("Previous", offset > 0, () => this.goTo(offset - limit)),
			buttonIf("Next", offset + limit < total, () => this.goTo(offset + limit)));
	}
}
