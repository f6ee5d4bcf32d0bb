import { h } from "../lib/dom.js";
import { compact, duration } from "../lib/format.js";

/** @typedef {{at: number, values: number[]}} Point at is in seconds, and there is a value for each series. */

/** A round number to end an axis at, whose half is round too. @param {number} most */
function ceiling(most) {
	const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
	return power * ((power > 1 ? [1.2, 2, 3, 4, 6, 8, 10] : [2, 4, 6, 8, 10]).find((step) => step * power >= most) ?? 10);
}

/** A path through points in a square of 100. @param {[number, number][]} points */
const through = (points) => "M" + points.map(([x, y]) => `${x.toFixed(2)} ${y.toFixed(1)}`).join("L");

const square = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };

/** The shape of some values, with no axes. @param {number[]} values */
export function sparkline(values) {
	const least = Math.min(...values), range = Math.max(...values) - least;
	const d = through(values.map((value, i) => [(100 * i) / (values.length - 1), range ? 95 - (90 * (value - least)) / range : 50]));
	return h("svg.sparkline.series-0", square, h("path.line", { d }));
}

/** Lines over time. The pointer or the arrow keys read it at a moment. */
export class Chart {
	/** @type {number | undefined} The moment that is being read, in seconds before the last. */
	#back;

	/** @param {string} title @param {(value: number) => string} format */
	constructor(title, format) {
		this.title = title;
		this.format = format;
	}

	/** @param {{label: string, colour: number}[]} series @param {Point[]} points */
	view(series, points) {
		const last = points.at(-1) ?? { at: 0, values: series.map(() => 0) };
		const known = last.at - (points[0] ?? last).at;
		const span = 60 * Math.max(1, Math.ceil(known / 60));
		const top = ceiling(Math.max(0, ...points.flatMap((point) => point.values)));
		const x = (/** @type {Point} */ point) => 100 - (100 * (last.at - point.at)) / span;
		const read = points.find((point) => point.at >= last.at - (this.#back ?? 0) - 1) ?? last;
		const when = read === last ? "now" : `${Math.floor((last.at - read.at) / 60)}:${String(Math.floor((last.at - read.at) % 60)).padStart(2, "0")} ago`;
		const leave = () => (this.#back = undefined);
		return h("section.card.chart",
			h("header", h("h2", this.title), h("ul.legend", series.map(({ label, colour }, i) => h("li", { class: "series-" + colour }, label, " ", h("b", this.format(read.values[i])))))),
			h("div.plot", {
				tabindex: 0, role: "slider", "aria-label": this.title, "aria-valuemin": -span, "aria-valuemax": 0, "aria-valuenow": Math.round(read.at - last.at),
				"aria-valuetext": `${when}: ${series.map(({ label }, i) => `${label} ${this.format(read.values[i])}`).join(", ")}`,
				onpointerleave: leave, onblur: leave,
				onpointermove: (event) => {
					const box = event.currentTarget.getBoundingClientRect();
					this.#back = (span * (box.right - event.clientX)) / box.width;
				},
				onkeydown: (event) => {
					const step = { ArrowLeft: span / 30, ArrowRight: -span / 30, Home: span, End: -span }[event.key];
					if (!step) return;
					event.preventDefault();
					this.#back = Math.max(0, Math.min(known, (this.#back ?? 0) + step));
				},
			},
				[top, top / 2, 0].map((value, i) => h("span.level", { "--y": 50 * i + "%" }, compact(value))),
				points.length > 1 && h("svg", square, series.map(({ colour }, i) => {
					const d = through(points.map((point) => [x(point), 100 - (100 * point.values[i]) / top]));
					return [i === 0 && h("path.area", { class: "series-" + colour, d: `${d}V100H${x(points[0])}Z` }), h("path.line", { class: "series-" + colour, d })];
				})),
				this.#back !== undefined && h("span.cursor", { "--x": x(read) + "%" }, h("span", when))),
			h("div.times", { "aria-hidden": true }, h("span", duration(span) + " ago"), h("span", "now")));
	}
}
