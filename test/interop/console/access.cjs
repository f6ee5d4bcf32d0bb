// Who gets in, and what a page of another site gets.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const http = require("node:http");
const { api, run, site, step } = require("./driver.cjs");

run(async (open) => {
	// A link works once, and leaves the address bar and the history.
	const link = await step("link");
	const linked = await open();
	await linked.page.goto(link);
	await linked.sees("by link");
	assert.equal(linked.page.url(), site.http + "/#/overview");
	await linked.page.reload();
	await linked.sees("Flow");
	assert.deepEqual(await linked.page.context().cookies(), []);
	await linked.page.goBack();
	assert.equal(linked.page.url(), "about:blank");

	const tab = await open();
	tab.expected.push(/v1\/login .*401/);
	await tab.page.goto(link);
	await tab.sees("The link has been used");
	await tab.isAccessible("the login");

	// A password, which leads to the page that was asked for.
	await tab.page.goto(site.http + "/#/bridges");
	await tab.logIn("admin", "wrong");
	await tab.sees(/password/, "[role=alert]");
	await tab.logIn("admin");
	await tab.sees("readings");
	const token = await tab.page.evaluate(() => sessionStorage.getItem("weir-token") ?? "");

	// Another origin can neither read, change nor frame anything, even if it has the token.
	const server = http.createServer((_, response) => response.setHeader("Content-Type", "text/html").end("<title>Elsewhere</title>")).listen(0, "127.0.0.1");
	await once(server, "listening");
	const other = await open();
	other.expected.push(/./);
	await other.page.goto(`http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}/`);
	const got = await other.page.evaluate(async ([base, token]) => {
		const headers = { Authorization: "Bearer " + token, "Content-Type": "application/json" };
		const post = { method: "POST", headers, body: '{"bridge":"dc"}' };
		const frame = Object.assign(document.createElement("iframe"), { src: base });
		await new Promise((loaded) => (frame.addEventListener("load", loaded), document.body.append(frame)));
		const tries = [fetch(base + "/api/v1/status", { headers }), fetch(base + "/api/v1/bridges/pause", post), fetch(base + "/api/v1/bridges/pause", { ...post, mode: "no-cors" })];
		return Promise.all(tries.map((attempt) => attempt.then((response) => response.text(), () => "")));
	}, [site.http, token]);
	assert.deepEqual(got, ["", "", ""]);
	assert.equal(await other.page.frames()[1].locator("#app").count(), 0);

	// It can link to the console, which then asks for a login.
	await other.page.evaluate((base) => location.assign(base), site.http);
	await other.sees("Log in to Weir");

	// A page whose own name has been pointed at the gateway gets nothing.
	const rebound = await other.page.goto(`http://rebound.test:${new URL(site.http).port}/`);
	assert.equal(rebound?.status(), 403);
	const statuses = await other.page.evaluate((token) => Promise.all(["status", "bridges/pause"].map(async (path) => (await fetch("/api/v1/" + path, {
		method: "POST", headers: { Authorization: "Bearer " + token, "Content-Type": "application/json" }, body: path === "status" ? "{}" : '{"bridge":"dc"}',
	})).status)), token);
	assert.deepEqual(statuses, [403, 403]);
	assert.notEqual((await api("status", { brief: true })).bridges[0].state, "paused");
	await other.page.close();

	// The browser enforces the policy: the console's own page cannot parse a string as HTML.
	tab.expected.push(/TrustedHTML/);
	await assert.rejects(tab.page.evaluate(() => (document.createElement("p").innerHTML = "<b>")), /TrustedHTML/);

	// Logging out ends the session on the gateway too.
	const tokenGets = async () => (await fetch(site.http + "/api/v1/session", { headers: { Authorization: "Bearer " + token } })).status;
	assert.equal(await tokenGets(), 200);
	tab.expected.push(/v1\/status .*401/); // a poll may be on its way
	await tab.press("Log out");
	await tab.sees("Log in to Weir");
	assert.equal(await tokenGets(), 401);

	// A user who is not an admin has its own queues, and the page asks for nothing else.
	await step("populate");
	await tab.logIn("clerk");
	await tab.sees("queue/jobs");
	assert.deepEqual(await tab.page.locator("nav a").allInnerTexts(), ["Queues"]);
	assert.equal(await tab.page.locator("tbody tr").count(), 1);
	await tab.press("queue/jobs", "link");
	await tab.sees('{"order":0}');
	tab.expected.push(/queues\/inspect .*403/);
	await tab.visit("queues", { name: "queue/DLQ" });
	await tab.sees(/to manage the queue/, "[role=alert]");

	// A client certificate. The browser does not know the test's CA.
	const certified = await open({ ignoreHTTPSErrors: true, clientCertificates: [{ origin: site.https, certPath: site.cert, keyPath: site.key }] });
	await certified.page.goto(site.https);
	await certified.press("Use my certificate");
	await certified.sees("admin", ".account");
});
