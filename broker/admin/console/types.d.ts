// The API's types, as far as the console reads them, and the console's own.
// This file is for the type check, and is not served.

type Counts = Record<string, number>;
interface Losses { dropped: Counts; refused: Counts; moved: Counts }
interface Listing<T> { items: T[]; total: number }
interface Paging { search?: string; offset?: number; limit?: number }
interface Session { token?: string; user: string; admin: boolean }
interface Concern { urgent: boolean; kind: string; name?: string; text: string }
interface Listener { url: string; clients: number; anonymous: boolean }
interface Sample { received: number; delivered: number; forwarded: number; backlog: number }
interface Reload { loaded: string; error?: string; warnings?: string[]; trial_seconds?: number; rolled_back?: boolean }

interface Status extends Losses {
	name: string; version: string; uptime_seconds: number;
	attention: Concern[]; listeners: Listener[]; queues: Queue[]; bridges: Bridge[];
	connected: number; asleep: number; offline_sessions: number; failed_logins: number; denied: number;
	received: number; delivered: number; received_per_second: number; delivered_per_second: number;
	memory_bytes: number; store_error?: string; queue_count: number; backlog: number; outage_hours?: number;
	disk: { dir: string; used_bytes: number; room_bytes: number };
	clock: { state: string; time: string };
	certificates: { file: string; expires: string }[];
	reload: Reload;
	mqttsn?: { sensors: number; handshakes: number; resumed_handshakes: number; failed_handshakes: number; dropped_datagrams: Counts };
}

interface Client { id: string; user?: string; state: string; remote?: string; protocol: string; since: string }
interface ClientDetail extends Client { subscriptions: { filter: string; selector?: string; qos: number; queue: string }[] }

interface Queue extends Losses {
	name: string; durable: boolean; orphaned?: boolean; paused?: boolean;
	depth: number; in_flight: number; scheduled: number; bytes: number; oldest_seconds: number;
	consumers: number; accepted: number; delivered: number; max_messages?: number; max_bytes?: number;
}
interface QueueDetail extends Queue {
	filters: string[] | null; declared: boolean;
	definition?: { name: string; address: string; anycast?: boolean; selector?: string };
}

interface Bridge {
	name: string; state: string; since: string; servers: string[]; server?: string; protocol?: string; error?: string;
	window?: number; window_limited: boolean;
	limits?: { max_packet_bytes?: number; no_retain?: boolean; no_qos1?: boolean; no_qos2?: boolean };
	waiting: number; sent: number; received: number; connects: number;
	traffic_bytes: number; month_bytes?: number; budget_bytes?: number; routes: Route[];
}
interface Route extends Losses {
	name: string; queue: string; accepted: number; delivered: number; waiting: number; downgraded: number;
	oldest_seconds: number; drain_seconds?: number; problem?: string;
}

interface Content { payload?: string; payload_base64?: string; headers?: [string, string][] }
interface Message extends Content {
	id?: string; topic: string; qos: number; retain: boolean; size: number; truncated?: boolean;
	received?: string; expires?: string; due?: string; attempts?: number; in_flight?: boolean; dead_letter?: boolean;
}
interface Watched extends Message { count: number }
interface Messages { messages: Message[]; seen?: number; next?: string }
interface Choice { queue: string; selector?: string; ids?: string[]; step?: number; cursor?: string }
interface Progress { seen: number; done: number; left?: number; next?: string }
type None = Record<string, never>;

/** Each call's request and answer. */
interface Calls {
	login: [{ user?: string; password?: string; ticket?: string }, Session];
	logout: [None, None];
	session: [None, Session];
	status: [{ brief: boolean }, Status];
	history: [None, Sample[]];
	reload: [{ confirm_within?: string; confirm?: boolean }, Reload];
	publish: [Content & { topic?: string; destination?: string; qos: number; retain: boolean }, None];
	retained: [{ filter: string; cursor?: string; limit: number; preview: number }, Messages];
	"retained/clear": [{ filter: string }, Progress];
	clients: [Paging & { state?: string }, Listing<Client>];
	"clients/inspect": [{ id: string }, ClientDetail];
	"clients/disconnect": [{ id: string }, None];
	"clients/end": [{ id: string }, None];
	"bridges/pause": [{ bridge: string }, None];
	"bridges/resume": [{ bridge: string }, None];
	"bridges/switch": [{ bridge: string; server: string }, { server: string }];
	queues: [Paging, Listing<Queue>];
	"queues/inspect": [{ queue: string }, QueueDetail];
	"queues/create": [{ name: string; address: string; routing: string; selector: string }, None];
	"queues/delete": [{ queue: string }, None];
	"queues/pause": [{ queue: string }, None];
	"queues/resume": [{ queue: string }, None];
	"queues/browse": [Choice & { limit: number; preview?: number }, Messages];
	"queues/copy": [Content & { queue: string; id: string; to: string; topic?: string }, None];
	"queues/purge": [Choice, Progress];
	"queues/move": [Choice & { to: string }, Progress];
	"queues/retry": [Choice, Progress];
	"queues/replay": [{ queue: string; within: string }, Progress];
}

type Child = import("./web/lib/dom.js").Tag | string | number | false | null | undefined | Child[];
type Tone = "good" | "warn" | "bad" | "idle";

/** An element's attributes and handlers. A name that starts with -- is a CSS variable. */
interface Props {
	/** Tells it from its siblings, so that it keeps its element, and the focus, when they change. */
	key?: string;
	onclick?: (event: MouseEvent) => unknown;
	onkeydown?: (event: KeyboardEvent) => unknown;
	onpointermove?: (event: PointerEvent & { currentTarget: HTMLElement }) => unknown;
	oninput?: (event: Event & { currentTarget: HTMLInputElement }) => unknown;
	onsubmit?: (event: Event & { currentTarget: HTMLFormElement }) => unknown;
	[name: string]: unknown;
}

interface Page {
	title: string;
	view(): Child;
	/** Fetches what the page shows. It is called at each poll. */
	refresh?(): Promise<void>;
	/** Says that the page needs the gateway's status at each poll. */
	usesStatus?: boolean;
	/** Stops what the page has running, as it is left, hidden or paused. A refresh starts that again. */
	rest?(): void;
}
