// The console's start: the login, and which page is shown.

import { call, explain, login, setSession } from "./lib/api.js";
import { draw, focus, mount, plain } from "./lib/dom.js";
import { follow, live } from "./lib/live.js";
import { current, href } from "./lib/route.js";
import { bridges } from "./pages/bridges.js";
import { clients } from "./pages/clients.js";
import { gateway } from "./pages/gateway.js";
import { logIn, loginView } from "./pages/login.js";
import { overview } from "./pages/overview.js";
import { publish } from "./pages/publish.js";
import { queues } from "./pages/queues.js";
import { topics } from "./pages/topics.js";
import { dismiss, overlays } from "./parts/dialog.js";
import { shell, shortcut } from "./parts/shell.js";
import { verdict } from "./parts/verdict.js";

/** @type {import("./parts/shell.js").Section[]} */
const all = [
	{ id: "overview", label: "Overview", key: "o", open: overview },
	{ id: "clients", label: "Clients", key: "c", open: clients },
	{ id: "topics", label: "Topics", key: "t", open: topics },
	{ id: "queues", label: "Queues", key: "q", open: queues },
	{ id: "bridges", label: "Bridges", key: "b", open: bridges },
	{ id: "publish", label: "Publish", key: "p", open: publish },
	{ id: "gateway", label: "Gateway", key: "g", open: gateway },
];

const sections = () => all.filter(({ id }) => login.session?.admin || id === "queues");

/** @type {{section: import("./parts/shell.js").Section, page: Page} | undefined} */
let shown;
let visits = 0, starting = true;

function show() {
	const { page: id, query } = current();
	const section = sections().find((one) => one.id === id);
	if (login.session && !section) {
		history.replaceState(null, "", href(sections()[0].id));
		return show();
	}
	dismiss();
	shown = login.session && section && { section, page: section.open(query) };
	visits++;
	follow(shown?.page);
	draw();
	scrollTo(0, 0);
	focus(shown ? "h1" : "input");
}

/** Follows the address, and first takes any ticket out of it. */
async function navigate() {
	const ticket = /^#ticket=(.*)/.exec(location.hash)?.[1];
	if (ticket !== undefined) {
		history.replaceState(null, "", href("overview"));
		await logIn({ ticket });
	}
	if (!login.session && login.token) { // the tab has been reloaded
		await call("session", {}).then(setSession, (error) => (login.notice ||= explain(error)));
	}
	starting = false;
	show();
}

function view() {
	const { status } = live;
	const alarm = live.unreachable || (status && verdict(status).tone === "bad");
	const title = plain((alarm ? "(!) " : "") + [shown?.page.title, status?.name, "Weir"].filter(Boolean).join(" · "));
	if (document.title !== title) document.title = title;
	return !starting && [shown ? shell(sections(), shown.section, shown.page, String(visits)) : loginView(), overlays()];
}

addEventListener("hashchange", navigate);
addEventListener("weir-session", () => starting || show());
addEventListener("keydown", (event) => shown && shortcut(event, sections()));
mount(view);
navigate();
