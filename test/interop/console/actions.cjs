// Every change that the API offers, made with the keyboard alone, and checked apart from the browser.

const assert = require("node:assert/strict");
const fs = require("node:fs/promises");
const { api, eventually, run, site, step } = require("./driver.cjs");

/** @param {string} queue */
const inspect = (queue) => api("queues/inspect", { queue });
/** @param {string} queue */
const browse = async (queue) => (await api("queues/browse", { queue, limit: 100 })).messages;
const bridge = async () => (await api("status", { brief: true })).bridges[0];

run(async (open) => {
	await step("populate");
	const tab = await open();
	const { page } = tab;
	tab.expected.push(/\/inspect .*404/); // a poll may cross the removal of what it asks about
	await page.goto(await step("link"));
	await tab.sees("Flow");

	/** Confirms a download, and returns its path. @param {string} action @param {string} outcome */
	async function download(action, outcome) {
		const [file] = await Promise.all([page.waitForEvent("download"), tab.confirm(action, outcome)]);
		return file.path();
	}

	// Clients
	await tab.keys("g", "c");
	await tab.sees("laptop");
	await tab.keys("/");
	await page.keyboard.type("press");
	await page.getByRole("link", { name: "laptop" }).waitFor({ state: "detached" });
	await tab.press("press-1", "link");
	await tab.sees("commands/press-1/#");
	await tab.press("Disconnect");
	await tab.confirm("Disconnect", "Disconnected press-1");
	await eventually(async () => assert.equal((await api("clients/inspect", { id: "press-1" })).state, "offline"));
	await tab.press("laptop", "link");
	await tab.press("End session");
	await tab.confirm("End the session", "Ended the session of laptop");
	assert.equal((await api("clients", { search: "laptop" })).total, 0);

	// A queue of our own
	await tab.keys("g", "q");
	await tab.press("New queue");
	await tab.enter("Name", "held");
	await tab.confirm("Create", "Created held");
	await tab.sees("queue/held", "h1");
	await tab.press("Pause");
	await tab.sees("paused", ".heading");
	assert.equal((await inspect("held")).paused, true);
	await tab.keys("Enter"); // the focus is still on the button
	await tab.sees("Resumed.");
	assert.equal((await inspect("held")).paused, undefined);

	// Browsing, by page and by selector
	await tab.visit("queues", { name: "queue/jobs" });
	await tab.press("Next");
	await tab.sees('{"order":25}');
	await tab.press("Previous");
	await tab.sees('{"order":0}');
	tab.expected.push(/queues\/browse .*400/);
	await tab.enter("Selector", "line =");
	await tab.keys("Enter");
	await tab.sees(/selector/i, "[role=alert]");
	assert.equal(await tab.control("button", "Purge").getAttribute("aria-disabled"), "true");
	await tab.enter("Selector", "line = 1");
	await tab.keys("Enter");
	await tab.sees('{"order":58}');

	// Enter alone destroys nothing, and the focus goes back to where it was.
	await tab.press("Purge");
	await tab.sees("every message that matches line = 1", "dialog");
	await tab.keys("Enter");
	await page.locator("button:focus", { hasText: "Purge" }).waitFor();
	assert.equal((await inspect("jobs")).depth, 60);

	await tab.press("Export");
	const exported = await download("Export", "Exported");
	assert.equal((await fs.readFile(exported, "utf8")).trim().split("\n").length, 20);
	await tab.press("Purge");
	await tab.confirm("Purge", "Purged 20 messages.");
	assert.equal((await inspect("jobs")).depth, 40);
	await tab.enter("Selector", "");
	await tab.keys("Enter");
	await tab.sees('{"order":0}');
	await tab.press(/^Select message/, "checkbox");
	await tab.press("Move");
	await tab.enter("To the queue", "held");
	await tab.confirm("Move", "Moved 1 message.");
	assert.deepEqual((await browse("held")).map((m) => m.payload), ['{"order":0}']);
	await tab.press("Replay");
	await tab.confirm("Replay", /Put back [1-9]/);
	assert.ok((await inspect("jobs")).depth > 39);

	// A copy keeps what was not edited, though a text area would change its line ends.
	await tab.visit("queues", { name: "queue/DLQ" });
	await tab.press(/^DLQ/);
	await tab.press("Copy with edits");
	await tab.enter("To the queue", "held");
	await tab.enter("Topic", "fixed");
	await tab.confirm("Send the copy", "Sent the copy");
	await tab.press(/^DLQ/);
	await tab.press("Copy with edits");
	await tab.enter("To the queue", "held");
	await tab.enter("Payload", "mended");
	await tab.confirm("Send the copy", "Sent the copy");
	assert.deepEqual((await browse("held")).slice(1).map((m) => [m.topic, m.payload]), [["fixed", site.hostile + "\r\n"], ["DLQ", "mended"]]);
	await tab.press("Retry");
	await tab.confirm("Retry", "Sent back 1 message.");
	assert.equal((await inspect("DLQ")).depth, 0);

	// An import, and a purge that takes several steps
	await fs.appendFile(exported, '{"topic":"bulk","payload":"x","qos":1}\n'.repeat(45_000));
	await tab.visit("queues", { name: "queue/held" });
	await tab.press("Import");
	await page.getByLabel("File").setInputFiles(exported);
	await tab.confirm("Import", "Imported 45,020 messages.");
	await tab.press("Purge");
	await tab.confirm("Purge", "Purged 45,023 messages.");
	assert.ok(tab.calls.filter((path) => path === "queues/purge").length > 2);
	await tab.press("Delete");
	await tab.confirm("Delete", "Deleted queue/held");
	assert.equal((await api("queues", { search: "held" })).total, 0);

	// Publishing bytes, and clearing them in the tree
	await tab.keys("g", "p");
	await tab.enter("Topic", "a/b");
	await tab.tabTo(tab.control("radio", "Text"));
	await tab.keys("ArrowRight");
	await tab.enter("Payload", "ff 0");
	await tab.keys("Control+Enter");
	await tab.sees("not pairs of hex digits");
	await tab.enter("Payload", "ff 00");
	await tab.press("Add a header");
	await tab.keys(..."unit", "Tab", ..."bar");
	await tab.press("Retain", "checkbox");
	await tab.press("Publish");
	await tab.sees("Published to a/b");
	const retained = async (filter = "a/#") => (await api("retained", { filter, limit: 9, preview: 0 })).messages;
	const [stored] = await retained();
	assert.deepEqual([stored.payload_base64, stored.headers?.find(([key]) => key === "unit")], ["/wA=", ["unit", "bar"]]);
	await tab.keys("g", "t");
	await tab.enter("Filter", "a/#");
	await tab.keys("Enter");
	await tab.sees("1 topic, retained");
	await tab.tabTo(page.getByRole("treeitem").first());
	await tab.keys("ArrowLeft");
	assert.equal(await page.getByRole("treeitem").count(), 1);
	await tab.keys("ArrowRight", "ArrowRight");
	await tab.press("Clear retained");
	await tab.confirm("Clear", "Cleared 1 retained value.");
	assert.deepEqual([(await retained()).length, (await retained("plant/#")).length], [0, 3]);

	// Bridges
	await tab.keys("g", "b");
	await tab.sees("in use");
	await tab.press("Switch");
	await tab.confirm("Switch", "Switching to");
	await eventually(async () => ((b) => assert.equal(b.server, b.servers[1]))(await bridge()));
	await tab.press("Pause");
	await tab.confirm("Pause", "Paused dc");
	await eventually(async () => assert.equal((await bridge()).state, "paused"));
	await tab.press("Resume");
	await tab.sees("Connected", ".bridge");

	// The gateway
	await tab.keys("g", "g");
	await tab.press("Back up");
	assert.ok((await fs.stat(await download("Download", "Saved a backup"))).size > 1000);
	await tab.press("Reload");
	await tab.confirm("Reload", "Reloaded.");
	await step("spoil");
	tab.expected.push(/v1\/reload .*400/);
	await tab.press("Reload");
	await tab.press("Reload");
	await tab.sees("nonsense", "dialog [role=alert]");
	await tab.keys("Escape", "?");
	await tab.sees("Use these shortcuts");

	// No call that changes something is left out, but those of the login.
	const description = await (await fetch(site.http + "/api/v1/openapi.json", { headers: { Authorization: "Basic " + btoa("admin:" + site.password) } })).json();
	const changes = Object.keys(description.paths).filter((path) => !description.paths[path].get).map((path) => path.replace(/^(\/api\/v1)?\//, ""));
	assert.ok(changes.includes("queues/purge"));
	assert.deepEqual(changes.filter((path) => !tab.calls.includes(path) && !["logout", "ticket"].includes(path)), []);
});
