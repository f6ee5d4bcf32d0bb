// What the console says as the uplink and the gateway come and go, and what it costs while nobody looks.

const assert = require("node:assert/strict");
const { api, eventually, run, site, sleep, step } = require("./driver.cjs");

/** @param {string} topic @param {string} payload */
const publish = (topic, payload) => api("publish", { topic, payload, qos: 1, retain: false });

run(async (open) => {
	const tab = await open();
	const { page } = tab;
	await page.goto(site.http);
	await tab.logIn("admin");
	await tab.sees("Ready, and quiet", "h1");
	await eventually(async () => {
		await publish("plant/temp", "20");
		assert.equal(await page.locator("h1").innerText(), "Data is getting through");
	});
	await tab.sees("Room for an outage of");

	await eventually(async () => assert.equal((await api("status", { brief: true })).bridges[0].waiting, 0));
	await step("cut");
	for (let i = 0; i < 7; i++) await publish("plant/temp", "21");
	await tab.sees("The uplink is down", "h1");
	await tab.sees("7 messages are kept here");
	await tab.sees("7 waiting", ".flow");
	await tab.sees("The bridge dc is down", ".attention");
	await tab.sees("Waiting 7", ".legend");
	assert.match(await page.title(), /^\(!\)/);
	await tab.isSound("an outage");
	await tab.isAccessible("an outage");
	await tab.tabTo(tab.control("slider", "Backlog"));
	await tab.keys("Home");
	await tab.sees("Waiting 0", ".legend");
	await step("mend");
	await page.locator(".attention").waitFor({ state: "detached" });

	// The focus stays on a row as others pass it, and what is typed stays typed.
	await api("queues/create", { name: "zoo", address: "", routing: "", selector: "" });
	await tab.visit("queues");
	await tab.enter("Search by name", "queue/");
	await page.getByRole("link", { name: /^bridge/ }).waitFor({ state: "detached" });
	await tab.tabTo(tab.control("link", "queue/zoo"));
	await publish("zoo", "now it is the deepest");
	await page.locator("tbody tr:first-child a:focus").waitFor();
	assert.equal(await page.getByRole("searchbox").inputValue(), "queue/");

	// The tree follows the traffic, and shows a wide branch a part at a time.
	await tab.visit("topics", { filter: "meter/#" });
	for (let i = 0; i < 120; i++) await publish("meter/" + i, "1");
	await tab.sees("120 topics", ".tree");
	await tab.tabTo(page.getByRole("treeitem").first());
	if ((await page.getByRole("treeitem").count()) === 1) await tab.keys("Enter");
	await tab.keys("End", "Enter");
	await publish("meter/100", "42.5");
	await tab.sees("42.5", "[role=treeitem]:focus");

	// A hidden tab makes no call, and nor does a paused one.
	const watches = async () => (await api("queues", { search: "console" })).total;
	/** @param {boolean} value */
	const hide = (value) => page.evaluate((value) => {
		Object.defineProperty(document, "hidden", { value, configurable: true });
		document.dispatchEvent(new Event("visibilitychange"));
	}, value);
	for (const toggle of [hide, () => tab.keys(".")]) {
		await eventually(async () => assert.equal(await watches(), 1));
		await toggle(true);
		await eventually(async () => assert.equal(await watches(), 0));
		// The round that was under way may still finish. Polling would leave no gap as long as this.
		await eventually(async () => {
			const before = tab.calls.length;
			await sleep(2500);
			assert.equal(tab.calls.length, before);
		});
		await toggle(false);
	}

	// A gateway that has gone is not shown as well, and its return asks for a login.
	tab.expected.push(/net::ERR_/, / 401/);
	await tab.visit("overview");
	await step("stop");
	await tab.sees("The gateway does not answer");
	await tab.sees(/What you see is \d+ s old/);
	await step("start");
	await tab.sees("Your session has ended");
	await tab.logIn("admin");
	await tab.sees("Flow");
});
