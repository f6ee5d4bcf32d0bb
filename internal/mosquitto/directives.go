package mosquitto

import "strings"

// scope is the part of the file that a setting belongs to.
type scope int

const (
	// structure starts a part, or says how to read the rest.
	structure scope = iota
	ofBroker
	// ofLog is ofBroker, for the settings that may repeat.
	ofLog
	// ofSecurity is ofListener under per_listener_settings, and otherwise ofBroker.
	ofSecurity
	ofListener
	ofBridge
)

// kind is how a value is read. The first three end at a space, and the others with the line.
type kind int

const (
	onOff kind = iota
	number
	word
	text
	path
	secret
)

// directive describes a setting, and gives its verdict unless the conversion has more to say.
type directive struct {
	scope scope
	kind  kind
	// alias is the setting's newer name.
	alias string
	// Without a note, or with one of the same values, it is kept.
	verdict Verdict
	note    string
	same    []string
}

type directiveTable map[string]directive

// converted adds the settings that the conversion deals with. A name may be "old=new".
func (t directiveTable) converted(s scope, k kind, names string) { t.add(s, k, names, Kept, "") }

func (t directiveTable) add(s scope, k kind, names string, verdict Verdict, note string, same ...string) {
	for _, name := range strings.Fields(names) {
		name, alias, _ := strings.Cut(name, "=")
		t[name] = directive{s, k, alias, verdict, note, same}
	}
}

// directives returns every setting of Mosquitto 1.6 to 2.1.
func directives() directiveTable {
	t := directiveTable{}
	t.converted(structure, path, "include_dir")
	t.converted(structure, onOff, "per_listener_settings")
	t.converted(structure, number, "port")
	t.converted(structure, word, "connection bind_address plugin_use")
	t.converted(structure, text, "listener plugin auth_plugin=plugin global_plugin plugin_load")
	t.addBroker()
	t.addListener()
	t.addBridge()
	return t
}

func (t directiveTable) addBroker() {
	const synced = "Weir syncs each message to its own data folder before it acknowledges it"
	t.converted(ofBroker, number, "max_packet_size message_size_limit max_inflight_messages max_keepalive")
	t.converted(ofBroker, word, "persistent_client_expiration")
	t.converted(ofSecurity, onOff, "allow_anonymous")
	t.converted(ofSecurity, path, "password_file acl_file")
	t.add(ofBroker, text, "clientid_prefixes", Unsupported, "Weir admits by login or certificate, and not by client identifier")
	t.add(ofSecurity, text, "psk_file", Unsupported, "Weir has pre-shared keys for MQTT-SN alone")
	t.add(ofSecurity, onOff, "allow_zero_length_clientid", Unsupported, "Weir gives an identifier to a client that has none", "true")
	t.add(ofSecurity, text, "auto_id_prefix", Unsupported, "Weir chooses the identifiers that it gives out")
	t.add(ofLog, onOff, "auth_plugin_deny_special_chars", Unsupported, "Weir has no plugins")

	t.add(ofBroker, onOff, "persistence retained_persistence=persistence", Changed, "Weir always keeps sessions, queues and retained values on disk", "true")
	t.add(ofBroker, text, "persistence_location persistence_file", Changed, "Weir has a data folder of its own, storage.dir, and does not read mosquitto.db")
	t.add(ofBroker, number, "autosave_interval", Changed, synced)
	t.add(ofBroker, onOff, "autosave_on_changes", Changed, synced)
	t.add(ofBroker, number, "max_queued_messages max_queued_bytes", Changed,
		"not carried over, as it dropped messages: queues grow until storage.max_size, and a route can have max_messages or max_size", "0")
	t.add(ofBroker, number, "memory_limit", Changed, "queues are on disk, and storage.memory bounds what they keep in memory", "0")
	t.add(ofBroker, number, "max_inflight_bytes", Unsupported, "Weir's window is a number of messages, mqtt.max_in_flight", "0")
	t.add(ofBroker, onOff, "queue_qos0_messages", Unsupported, "an offline client misses QoS 0 messages, though a bridge keeps them", "false")
	t.add(ofBroker, onOff, "upgrade_outgoing_qos", Unsupported, "a subscriber gets the lower of its own QoS and the message's", "false")
	t.add(ofBroker, onOff, "allow_duplicate_messages", Changed, "a client gets one copy of a message, however many of its subscriptions match", "false")
	t.add(ofBroker, onOff, "retain_available", Unsupported, "Weir always takes retained messages", "true")
	t.add(ofBroker, number, "retain_expiry_interval", Changed, "Weir removes expired retained values by itself")
	t.add(ofBroker, onOff, "check_retain_source", Unsupported, "a retained value is sent only while its publisher has the right to write it", "true")
	t.add(ofBroker, onOff, "set_tcp_nodelay", Changed, "Weir always sends at once, and gathers small packets itself", "true")
	t.add(ofBroker, number, "global_max_clients global_max_connections", Changed, "limits.max_connections counts those that are connected, and by default follows from the memory")
	t.add(ofBroker, number, "sys_interval", Changed, "Weir updates its $SYS topics every 10 s", "10")
	t.add(ofBroker, onOff, "enable_control_api", Changed, "Weir is managed with the weir command, its console and its HTTP API", "false")
	t.add(ofBroker, number, "websockets_headers_size packet_buffer_size", Changed, "Weir sizes its own buffers, and takes 16 KiB of headers")
	t.add(ofBroker, text, "user pid_file", Changed, "Weir stays in the foreground, as the user that its service names")
	t.add(ofBroker, text, "retry_interval store_clean_interval max_log_entries", Unsupported, "Mosquitto ignores it too")
	t.add(ofLog, text, "log_dest log_facility log_timestamp log_timestamp_format", Changed, "Weir logs to standard error, which systemd keeps in the journal", "stderr")
	t.add(ofLog, text, "log_type websockets_log_level connection_messages", Changed, "weir serve --log-level chooses what is logged; debug has each client's arrival")
}

func (t directiveTable) addListener() {
	t.converted(ofListener, word, "protocol socket_domain bind_interface")
	t.converted(ofListener, path, "certfile keyfile cafile capath crlfile")
	t.converted(ofListener, onOff, "listener_allow_anonymous require_certificate use_identity_as_username use_subject_as_username")
	t.converted(ofListener, text, "websockets_origin psk_hint mount_point")
	t.converted(ofListener, number, "enable_proxy_protocol")
	t.add(ofListener, onOff, "use_username_as_clientid", Changed, "clients keep their own identifiers, and Weir lets nobody take over another user's session", "false")
	t.add(ofListener, number, "max_connections", Unsupported, "Weir has one limit for all listeners, limits.max_connections", "-1", "0")
	t.add(ofListener, number, "max_qos maximum_qos=max_qos", Unsupported, "Weir always offers QoS 2", "2")
	t.add(ofListener, number, "max_topic_alias max_topic_alias_broker", Changed, "Weir has its own limit on topic aliases")
	t.add(ofListener, text, "accept_protocol_versions", Unsupported, "Weir always speaks MQTT 3.1, 3.1.1 and 5", "3,4,5", "3, 4, 5")
	t.add(ofListener, text, "listener_auto_id_prefix", Unsupported, "Weir chooses the identifiers that it gives out")
	t.add(ofListener, text, "http_dir", Unsupported, "Weir does not serve files")
	t.add(ofListener, word, "tls_version", Unsupported, "Weir speaks TLS 1.2 and 1.3", "tlsv1.2")
	t.add(ofListener, text, "ciphers ciphers_tls1.3 dhparamfile", Unsupported, "Weir has a fixed set of ciphers, all with elliptic-curve key exchange")
	t.add(ofListener, word, "tls_engine tls_keyform", Unsupported, "Weir reads keys from PEM files alone", "pem")
	t.add(ofListener, secret, "tls_engine_kpass_sha1", Unsupported, "Weir reads keys from PEM files alone")
	t.add(ofListener, onOff, "disable_client_cert_date_checks", Unsupported, "Weir refuses a certificate that has expired", "false")
	t.add(ofListener, onOff, "proxy_protocol_v2_require_tls", Unsupported, "Weir does not speak the PROXY protocol", "false")
}

func (t directiveTable) addBridge() {
	const local = "a bridge is part of Weir, and needs no local client or login"
	t.converted(ofBridge, text, "address addresses=address topic remote_clientid clientid=remote_clientid remote_username username=remote_username")
	t.converted(ofBridge, text, "notification_topic bridge_alpn bridge_identity")
	t.converted(ofBridge, secret, "remote_password password=remote_password bridge_psk")
	t.converted(ofBridge, path, "bridge_cafile bridge_capath bridge_certfile bridge_keyfile")
	t.converted(ofBridge, onOff, "notifications notifications_local_only bridge_tls_use_os_certs")
	t.converted(ofBridge, number, "keepalive_interval bridge_session_expiry_interval bridge_max_packet_size")
	t.converted(ofBridge, word, "bridge_protocol_version")
	t.add(ofBridge, onOff, "round_robin", Changed, "failback = false: Weir stays with whichever server answers", "false")
	t.add(ofBridge, onOff, "cleansession local_cleansession", Changed, "what waits for either side is kept while the link is down", "false")
	t.add(ofBridge, text, "local_clientid local_username", Changed, local)
	t.add(ofBridge, secret, "local_password", Changed, local)
	t.add(ofBridge, word, "start_type", Changed, "Weir keeps the link up at all times", "automatic")
	t.add(ofBridge, number, "idle_timeout threshold", Unsupported, "it is for lazy bridges, and Weir keeps the link up at all times")
	t.add(ofBridge, text, "restart_timeout", Changed, "Weir tries again after 0.5 to 8 s")
	t.add(ofBridge, onOff, "try_private", Changed, "Weir stops loops with MQTT 5's No Local, or by recognising its own messages", "false")
	t.add(ofBridge, onOff, "bridge_attempt_unsubscribe", Changed, "Weir never unsubscribes, and ignores what no in route asks for", "false")
	t.add(ofBridge, onOff, "bridge_outgoing_retain", Unsupported, "the retain flag crosses, unless the server announces that it takes none, or a profile says so", "true")
	t.add(ofBridge, number, "bridge_receive_maximum bridge_max_topic_alias", Changed, "Weir has its own limit")
	t.add(ofBridge, word, "bridge_reload_type", Changed, "a reload applies a bridge's changes at once", "immediate")
	t.add(ofBridge, text, "bridge_tcp_keepalive bridge_tcp_user_timeout", Changed, "Weir notices a dead link by the bridge's keep_alive and timeout")
	t.add(ofBridge, text, "bridge_bind_address", Unsupported, "the routing table chooses the interface")
	t.add(ofBridge, onOff, "bridge_insecure", Unsupported, "Weir always verifies the server: set server_name to the name in its certificate, which weir doctor shows", "false")
	t.add(ofBridge, onOff, "bridge_require_ocsp", Unsupported, "Weir does not check OCSP", "false")
	t.add(ofBridge, word, "bridge_tls_version", Unsupported, "Weir speaks TLS 1.2 and 1.3", "tlsv1.2")
	t.add(ofBridge, text, "bridge_ciphers bridge_ciphers_tls1.3", Unsupported, "Weir has a fixed set of ciphers")
}
