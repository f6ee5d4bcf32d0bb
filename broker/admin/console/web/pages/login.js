import { call, explain, login, setSession } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, field, fieldsOf, input, name, notice, problem } from "../parts/ui.js";

let busy = false;

/** @param {Calls["login"][0]} request */
export async function logIn(request) {
	if (busy) return;
	[busy, login.notice] = [true, ""];
	try {
		setSession(await call("login", request));
	} catch (error) {
		login.notice = explain(error);
	}
	busy = false;
}

export function loginView() {
	return h("main.login",
		h("form.card.form", { onsubmit: (event) => {
			const read = fieldsOf(event.currentTarget);
			return logIn({ user: read("user"), password: read("password") });
		} },
			h("div.brand", h("img", { src: "icon.svg", alt: "" }), h("div", h("h1", { tabindex: -1 }, "Log in to Weir"), h("small", location.host))),
			problem(login.notice),
			field("User", input({ name: "user", required: true, autocomplete: "username" })),
			field("Password", input({ name: "password", type: "password", required: true, autocomplete: "current-password" })),
			!isSecureContext && notice("warn", "This connection is not encrypted, so the network can read your password."),
			h("button.primary", { "aria-disabled": busy }, busy ? "Logging in…" : "Log in"),
			location.protocol === "https:" && button("Use my certificate", () => logIn({}))),
		h("p.note", "No password? Run ", name("weir console"), " on the gateway, and open the link that it prints."));
}
