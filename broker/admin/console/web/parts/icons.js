import { h } from "../lib/dom.js";

const paths = {
	overview: "M3 12h4l3-8 4 16 3-8h4",
	clients: "M7 7h10v10H7zM10 3v4M14 3v4M10 17v4M14 17v4M3 10h4M3 14h4M17 10h4M17 14h4",
	topics: "M4 4h9M7 4v14h5M7 11h5M16 11h4M16 18h4",
	queues: "M4 5h16v4H4zM4 13h16M4 17h16M4 21h10",
	bridges: "M2 16h20M6 6v14M18 6v14M6 7c2 6 10 6 12 0M6 7c-.5 3-2 5-4 6M18 7c.5 3 2 5 4 6M12 12v4",
	publish: "M21 3 3 10l7 4 4 7zM10 14 21 3",
	gateway: "M3 12h18v8H3zM7 16h.01M11 16h.01M17 12V5M7 12V8",
	good: "m5 12.5 4.5 4.5L19 7.5",
	warn: "M12 6v8M12 18.5h.01",
	bad: "m7 7 10 10M17 7 7 17",
	idle: "M7 12h10",
	right: "m9 6 6 6-6 6",
	down: "M12 4v15M6 13l6 6 6-6",
	pause: "M9 5v14M15 5v14",
	play: "M7 5v14l12-7z",
	theme: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18v18M12 8l7-2M12 13l9-2.5M12 18l8-2.5",
	keys: "M2 6h20v12H2zM6 10h.01M10 10h.01M14 10h.01M18 10h.01M8 14h8",
	leave: "M10 4H5v16h5M10 12h11M17 8l4 4-4 4",
};

/** @typedef {keyof typeof paths} Icon */

/** @param {Icon} name */
export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: paths[name] }));
