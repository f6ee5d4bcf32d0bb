// What the scripts share: a browser that minds every error, the keyboard, and the test that runs them.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const axe = require("axe-core");
const { chromium } = require("playwright-core");

/** @typedef {import("playwright-core").Locator} Locator */

/** @type {Record<"http" | "https" | "cert" | "key" | "password" | "hostile" | "chromium", string>} */
const site = JSON.parse(process.env.SITE ?? "");
const patience = 60_000;
const laptop = { width: 1360, height: 800 }, phone = { width: 360, height: 740 };
const answers = readline.createInterface({ input: process.stdin });

/** Has the test take a step. @param {string} name @returns {Promise<string>} */
async function step(name) {
	console.log(name);
	return (await once(answers, "line"))[0];
}

/** Polls until a check stops throwing. @param {() => unknown} check */
async function eventually(check) {
	for (const start = performance.now(); ; await sleep(50)) {
		try {
			return await check();
		} catch (error) {
			if (performance.now() - start > patience) throw error;
		}
	}
}

/**
 * Calls the gateway apart from the browser, to see what the console has done.
 * @template {keyof Calls} Path
 * @param {Path} path @param {Calls[Path][0]} request @returns {Promise<Calls[Path][1]>}
 */
async function api(path, request) {
	const headers = { "Content-Type": "application/json", Authorization: "Basic " + btoa("admin:" + site.password) };
	const response = await fetch(`${site.http}/api/v1/${path}`, { method: "POST", headers, body: JSON.stringify(request) });
	const answer = await response.json();
	assert.ok(response.ok, answer.error);
	return answer;
}

/** A tab. Any error in it, which includes a breach of its CSP, fails the script unless it was expected. */
class Tab {
	/** @type {string[]} */
	errors = [];
	/** @type {RegExp[]} */
	expected = [];
	/** @type {string[]} The API's paths, as it has called them. */
	calls = [];

	/** @param {import("playwright-core").Page} page */
	constructor(page) {
		this.page = page;
		page.setDefaultTimeout(patience);
		/** @param {string} text */
		const note = (text) => this.expected.some((pattern) => pattern.test(text)) || this.errors.push(text);
		page.on("console", (m) => ["error", "warning"].includes(m.type()) && note(`${m.location().url} ${m.text()}`));
		page.on("pageerror", (error) => note(error.stack ?? error.message));
		page.on("dialog", (dialog) => (note("a script opened a dialog"), dialog.dismiss()));
		page.on("request", (request) => {
			const url = new URL(request.url());
			if (![site.http, site.https].includes(url.origin)) note("a request left for " + url);
			if (url.pathname.startsWith("/api/v1/")) this.calls.push(url.pathname.slice("/api/v1/".length));
		});
	}

	/** Waits for text to show. @param {string | RegExp} text @param {string} [within] */
	async sees(text, within = "body") {
		await this.page.locator(within).getByText(text).filter({ visible: true }).first().waitFor();
	}

	/** Goes to a page, and waits until it has its data. @param {string} page @param {Record<string, string>} [query] */
	async visit(page, query) {
		await this.page.evaluate((hash) => location.hash === hash || new Promise((arrived) => {
			addEventListener("hashchange", () => setTimeout(arrived), { once: true });
			location.hash = hash;
		}), `#/${page}${query ? "?" + new URLSearchParams(query) : ""}`);
		await this.page.locator('.page[aria-busy="false"]').waitFor();
	}

	/** Finds a control, in the dialog if there is one. @param {Parameters<Locator["getByRole"]>[0]} role @param {string | RegExp} name */
	control(role, name) {
		return this.page.locator("dialog[open], body:not(:has(dialog[open]))").getByRole(role, { name, exact: true }).first();
	}

	/** Presses Tab until something has the focus. @param {Locator} target */
	async tabTo(target) {
		const element = await target.elementHandle();
		for (let presses = 0; presses < 200; presses++) {
			const key = await element.evaluate((e) => {
				const at = document.activeElement ?? document.body;
				return e === at ? "" : at.compareDocumentPosition(e) & Node.DOCUMENT_POSITION_PRECEDING ? "Shift+Tab" : "Tab";
			});
			if (!key) return;
			await this.page.keyboard.press(key);
		}
		assert.fail(`Tab does not reach ${target}`);
	}

	/** Works a control from the keyboard. @param {string | RegExp} name @param {"button" | "link" | "checkbox"} [role] */
	async press(name, role = "button") {
		const control = this.control(role, name).and(this.page.locator(':not([aria-disabled="true"])'));
		await this.tabTo(control);
		await this.page.keyboard.press(role === "checkbox" ? "Space" : "Enter");
	}

	/** Replaces a field's text from the keyboard. @param {string} label @param {string} text */
	async enter(label, text) {
		await this.tabTo(this.page.locator("dialog[open], body:not(:has(dialog[open]))").getByLabel(label, { exact: true }).and(this.page.locator("input, textarea")));
		await this.keys("Control+a", "Delete");
		await this.page.keyboard.insertText(text);
	}

	/** @param {string[]} keys */
	async keys(...keys) {
		for (const key of keys) await this.page.keyboard.press(key);
	}

	/** Presses a dialog's button, and waits for it to close and say how it went. @param {string} name @param {string | RegExp} outcome */
	async confirm(name, outcome) {
		await this.page.locator("dialog[open]").waitFor();
		await this.press(name);
		await this.page.locator("dialog").waitFor({ state: "detached" });
		await this.sees(outcome, ".toasts");
	}

	/** @param {string} user @param {string} [password] */
	async logIn(user, password = site.password) {
		await this.enter("User", user);
		await this.enter("Password", password);
		await this.keys("Enter");
	}

	/** Fails if anything sticks out sideways, or is cut off by a card, or if text has become markup, or a value nonsense. @param {string} what */
	async isSound(what) {
		const faults = await this.page.evaluate(() => [
			...[document.documentElement, ...document.querySelectorAll("dialog, .card, .answer, nav")].filter((e) => e.scrollWidth > e.clientWidth).map((e) => `${e.tagName}.${e.className} overflows`),
			...[...document.querySelectorAll("body script, img:not(.brand img), [onerror]")].map((e) => `${e.tagName} was injected`),
			...(/[\u202e\u200b\x1b\r]/.test(document.title + document.body.innerText) ? ["a control character is not spelled out"] : []),
			...(document.body.innerText.match(/.*(NaN|undefined|Infinity|Invalid Date|\[object).*/) ?? []),
		]);
		assert.deepEqual(faults, [], what);
	}

	/** Fails on any breach of WCAG 2.2 AA that axe can find. @param {string} what */
	async isAccessible(what) {
		if (!(await this.page.evaluate("'axe' in window"))) await this.page.evaluate(axe.source);
		/** @type {import("axe-core").AxeResults} */
		const { violations } = await this.page.evaluate(`axe.run({preload: false, resultTypes: ["violations"], runOnly: ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]})
			.then(({violations}) => ({violations}))`);
		assert.deepEqual(violations.map((v) => `${v.id}: ${v.nodes[0].html.slice(0, 200)} ${v.nodes[0].failureSummary}`), [], what);
	}
}

/**
 * Runs a script, which opens its tabs with the function that it is given.
 * @param {(open: (options?: import("playwright-core").BrowserContextOptions) => Promise<Tab>) => Promise<void>} script
 */
async function run(script) {
	// No name resolves but rebound.test, which stands for one that a page has pointed at the gateway.
	const rules = `MAP rebound.test ${new URL(site.http).hostname}, MAP * ~NOTFOUND, EXCLUDE 127.*`;
	const browser = await chromium.launch({ executablePath: site.chromium, args: ["--host-resolver-rules=" + rules] });
	/** @type {Tab[]} */
	const tabs = [];
	try {
		await script(async (options) => {
			const tab = new Tab(await browser.newPage({ viewport: laptop, reducedMotion: "reduce", ...options }));
			tabs.push(tab);
			return tab;
		});
		assert.deepEqual(tabs.flatMap((tab) => tab.errors), []);
		console.log("done");
	} catch (error) {
		const tab = tabs.findLast(({ page }) => !page.isClosed());
		console.error(error, tab?.errors, await tab?.page.locator("body").innerText());
		process.exitCode = 1;
	}
	await browser.close();
	process.exit();
}

module.exports = { api, eventually, laptop, phone, run, site, sleep, step };
