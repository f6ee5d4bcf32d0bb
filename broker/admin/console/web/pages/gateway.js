// The gateway itself: its configuration, its store, and its ports.

import { call, since } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, causes, count, duration, moment, sum } from "../lib/format.js";
import { live } from "../lib/live.js";
import { ask, download } from "../parts/dialog.js";
import { badge, button, card, facts, field, heading, input, losses, name, notice, stats, table } from "../parts/ui.js";

function reload() {
	ask({
		title: "Reload the configuration", action: "Reload",
		body: () => [
			h("p", "This reads the files again, and applies all of them or none. Clients that it does not affect stay connected."),
			field("Go back unless the uplink works within", input({ name: "within", placeholder: "Optional, such as 10m" }), "The last good configuration then returns by itself, even after a reboot."),
		],
		async run(job) {
			const { trial_seconds: trial } = await call("reload", { confirm_within: job.field("within").trim() || undefined });
			return trial === undefined ? "Reloaded." : "Reloaded, on trial.";
		},
	});
}

function confirm() {
	ask({
		title: "Confirm the configuration?", action: "Confirm", danger: true,
		body: () => h("p", "This applies the files as they are and takes them as good, whether or not the uplink works. There is then no going back by itself."),
		run: async () => (await call("reload", { confirm: true }), "Confirmed."),
	});
}

/** @param {Status} status */
function backUp(status) {
	ask({
		title: "Back up the store", action: "Download", stoppable: true,
		body: () => h("p", `This saves a consistent copy of the store, which takes ${bytes(status.disk.used_bytes)} on the gateway, while it goes on running. `, name("weir restore"), " puts it back."),
		run: async (job) => `Saved a backup of ${await download(job, "backup", {}, `${status.name}-${new Date().toISOString().slice(0, 10)}.backup`)}.`,
	});
}

/** @param {Reload} state */
function configuration({ loaded, error, warnings = [], trial_seconds: trial, rolled_back: rolledBack }) {
	return card("Configuration", h("div.actions", (trial !== undefined || rolledBack) && button("Confirm", confirm), button("Reload", reload)),
		error && notice("bad", "The files have been refused, and the earlier ones still apply:", h("pre", error)),
		rolledBack && notice("warn", "The files failed their trial, so the last good configuration runs."),
		trial !== undefined && notice("warn", `On trial: unless the uplink works within ${duration(trial)}, the last good configuration returns.`),
		warnings.map((warning) => notice("warn", warning)),
		facts([["Last read", `${moment(loaded)}, ${duration(since(loaded))} ago`]]));
}

/** @param {Status} status */
function details(status) {
	const { disk, clock, mqttsn } = status;
	return [
		h("div.pair",
			card("This gateway", null, facts([
				["Name", name(status.name)],
				["Version", name(status.version)],
				["Running for", duration(status.uptime_seconds)],
				["Clock", [moment(clock.time), badge(clock.state === "synchronized" ? "good" : ["behind", "ahead"].includes(clock.state) ? "warn" : "idle", clock.state)]],
				["Failed logins", count(status.failed_logins)],
				["Denied by ACL", count(status.denied)],
			])),
			card("Store", button("Back up", () => backUp(status)), status.store_error && notice("bad", status.store_error), facts([
				["Folder", name(disk.dir)],
				["On disk", `${bytes(disk.used_bytes)}, with room for ${bytes(disk.room_bytes)}`],
				["In memory", bytes(status.memory_bytes)],
				["Received", count(status.received)],
				["Delivered", count(status.delivered)],
				["Otherwise", losses(status) || "None dropped, refused or moved"],
			]))),
		configuration(status.reload),
		card("Listeners", null, table(status.listeners, (l) => l.url, [
			["Address", (l) => name(l.url), "main"],
			["Admits", (l) => (l.anonymous ? "Anybody" : "Logins only")],
			["Clients", (l) => count(l.clients), "figure"],
		])),
		mqttsn && card("MQTT-SN", null, stats([
			["Sensors", count(mqttsn.sensors), `${count(status.asleep)} asleep`],
			["Handshakes", count(mqttsn.handshakes), `${count(mqttsn.resumed_handshakes)} resumed, ${count(mqttsn.failed_handshakes)} failed`],
			["Datagrams dropped", count(sum(Object.values(mqttsn.dropped_datagrams))), causes(mqttsn.dropped_datagrams)],
		])),
		status.certificates.length > 0 && card("Certificates", null, table(status.certificates, (c) => c.file, [
			["File", (c) => name(c.file), "main"],
			["Valid until", (c) => moment(c.expires).slice(0, 10), "figure"],
			["Left", (c) => (since(c.expires) > 0 ? badge("bad", "expired") : duration(-since(c.expires))), "figure"],
		])),
	];
}

/** @returns {Page} */
export const gateway = () => ({
	title: "Gateway",
	usesStatus: true,
	view: () => [heading("Gateway", { note: "Counts are since it started, and times are in your browser's zone" }), live.status && details(live.status)],
});
