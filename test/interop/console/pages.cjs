// Every page, empty and then full of hostile text, on a laptop and a phone, light and dark.

const { api, laptop, phone, run, site, step } = require("./driver.cjs");

run(async (open) => {
	const tab = await open();
	const { page } = tab, { hostile } = site;
	const spelled = hostile.replace("\u202e", "U+202E");
	await page.goto(await step("link"));
	await tab.sees("Flow");

	/** @param {string} what */
	async function check(what, audit = true) {
		for (const [size, colorScheme] of /** @type {const} */ ([[phone, "dark"], [{ width: 800, height: 800 }, "dark"], [laptop, "light"]])) {
			await page.setViewportSize(size);
			await page.emulateMedia({ colorScheme });
			await tab.isSound(`${what} at ${size.width}`);
			if (audit && (size === laptop || size === phone)) await tab.isAccessible(`${what} at ${size.width}, ${colorScheme}`);
		}
	}

	/** @param {string} name @param {Record<string, string> | undefined} query @param {string} text */
	async function look(name, query, text, audit = true) {
		await tab.visit(name, query);
		await tab.sees(text, "main");
		await check(name, audit);
	}

	await look("overview", undefined, "Ready, and quiet", false);
	await look("clients", undefined, "No clients yet", false);
	await look("topics", undefined, "Nothing yet", false);
	await look("queues", { name: "queue/jobs" }, "Nothing was waiting", false);

	await step("populate");
	await api("queues/create", { name: "x/" + hostile, address: "", routing: "", selector: "" });
	await api("queues/pause", { queue: "x/" + hostile });
	await look("overview", undefined, spelled + " is paused");
	await look("clients", undefined, spelled);
	await look("clients", { id: hostile }, spelled + "/in");
	await look("queues", undefined, "queue/x/" + spelled);
	await look("queues", { name: "queue/x/" + hostile }, spelled, false);
	await tab.press("Delete");
	await tab.sees(spelled, "dialog");
	await check("the question before deleting");
	await tab.keys("Escape");
	await look("queues", { name: "queue/DLQ" }, spelled);
	await page.locator("button.message").click();
	await tab.sees(spelled + "\\r", "dialog pre");
	await tab.sees(spelled, "dialog dt");
	await check("a message");
	await tab.press("Copy with edits");
	await tab.sees("U+202E \\r", "dialog .notice"); // which its fields cannot show
	await check("the copy's form", false);
	await tab.keys("Escape");
	await look("bridges", undefined, "readings");
	await look("publish", { topic: hostile }, "Nothing yet");
	await look("gateway", undefined, "Handshakes");

	await tab.visit("topics");
	await page.getByRole("treeitem", { name: /^<img/ }).click();
	await tab.sees(spelled + "U+001B[31m\\r\nU+200B", "pre");
	await check("topics");
	await page.getByRole("treeitem", { name: /^recipe/ }).click();
	await tab.sees('"serial": 12345678901234567890,', "pre"); // indented, and not rounded
	await page.getByRole("treeitem", { name: /^raw/ }).click();
	await tab.sees(/0000 +ff 00 41 42 +\.\.AB/, "pre");

	// The choice of theme outlasts the page.
	await tab.press("Change between light and dark");
	await page.reload();
	await page.locator('html[data-theme="dark"] .tree').waitFor();
});
