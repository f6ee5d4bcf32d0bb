// The answer to "is data getting through?"

import { since } from "../lib/api.js";
import { duration, plural, round, sum } from "../lib/format.js";

/** A route whose oldest message has waited this many seconds is behind. */
const behindAfter = 15;

/** @param {Route} route */
export const isBehind = (route) => route.waiting > 0 && route.oldest_seconds > behindAfter;

/** @param {Bridge} bridge @returns {{tone: Tone, text: string}} */
export function bridgeState(bridge) {
	if (bridge.state === "connected") return { tone: "good", text: "Connected" };
	if (bridge.state === "paused") return { tone: "warn", text: "Paused" };
	return bridge.error ? { tone: "bad", text: "Down" } : { tone: "warn", text: "Connecting" };
}

/** @param {Status} status @returns {{tone: Tone, title: string, text: string}} */
export function verdict(status) {
	const { bridges } = status;
	/** @param {Tone} tone @param {string} title @param {string} text */
	const is = (tone, title, text) => ({ tone, title, text });
	const which = (/** @type {Bridge[]} */ some) => (bridges.length === 1 ? "The uplink is" : some.length === 1 ? `The bridge ${some[0].name} is` : `${some.length} bridges are`);
	const kept = (/** @type {Bridge[]} */ some) => {
		const n = sum(some.map((b) => b.waiting));
		return `${bridgeState(some[0]).text} for ${duration(since(some[0].since))}. ${n ? `${plural(n, "message")} ${n === 1 ? "is" : "are"} kept here, to go once it is back.` : "Nothing is waiting to go."}`;
	};
	const inState = (/** @type {string} */ text) => bridges.filter((b) => bridgeState(b).text === text);

	if (status.store_error) return is("bad", "The store cannot write", status.store_error);
	const urgent = status.attention.find((concern) => concern.urgent && concern.kind !== "bridge");
	const down = inState("Down");
	if (down.length) return is("bad", `${which(down)} down`, urgent?.text ?? kept(down));
	if (urgent) return is("bad", "Messages are at risk", urgent.text);
	for (const state of ["Paused", "Connecting"]) {
		const some = inState(state);
		if (some.length) return is("warn", `${which(some)} ${state.toLowerCase()}`, kept(some));
	}
	const behind = bridges.flatMap((b) => b.routes).filter(isBehind);
	if (behind.length) {
		const backlog = `The backlog is ${plural(sum(behind.map((r) => r.waiting)), "message")}`;
		const stuck = behind.find((r) => r.drain_seconds === undefined);
		if (stuck) return is("warn", "The uplink is behind", `${backlog}, and the route ${stuck.name} is not gaining on it${stuck.problem ? ": " + stuck.problem : ""}.`);
		return is("good", "Catching up", `${backlog}, which will take about ${duration(Math.max(...behind.map((r) => r.drain_seconds ?? 0)))}.`);
	}
	const uplink = bridges.length ? `${which(bridges)} connected, and up to date.` : "There is no bridge, so they stay on this gateway.";
	if (status.received_per_second === 0 && status.delivered_per_second === 0) {
		return is("idle", "Ready, and quiet", `No message has come in the last ten seconds. ${bridges.length ? uplink : ""}`);
	}
	const arriving = `Messages are arriving at ${round(status.received_per_second)} a second.`;
	if (status.delivered_per_second === 0) return is("idle", "Arriving, but not leaving", `${arriving} No route or consumer is taking them.`);
	return is("good", "Data is getting through", `${arriving} ${uplink}`);
}
