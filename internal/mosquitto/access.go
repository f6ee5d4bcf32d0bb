package mosquitto

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"weir/internal/textfile"
)

// authFiles is a password file and an ACL file. Either may be empty.
type authFiles struct{ passwords, acl string }

// access is who gets in by a listener.
type access struct {
	authFiles
	anonymous bool
	// clientCA is set if a certificate is required, and then identity is a certificate_identity.
	clientCA, identity string
}

// byCertificate reports whether passwords play no part.
func (a access) byCertificate() bool { return a.clientCA != "" && a.identity != "none" }

// closed reports whether there is no way in.
func (a access) closed() bool { return !a.anonymous && !a.byCertificate() && a.passwords == "" }

type plugin struct {
	head       *Line
	name, path string
	global     bool
	lines      []*Line
	authFiles
}

// role says what one of Mosquitto's own plugins does. Any other may decide who gets in.
func (p *plugin) role() string {
	name := strings.ReplaceAll(filepath.Base(p.path), "-", "_")
	for _, role := range []string{"password_file", "acl_file", "persist_sqlite", "sparkplug_aware"} {
		if strings.TrimPrefix(strings.TrimSuffix(name, filepath.Ext(name)), "mosquitto_") == role {
			return role
		}
	}
	return ""
}

func (r *reader) takePlugin(line *Line) {
	if line.key == "plugin_use" {
		i := slices.IndexFunc(r.plugins, func(p *plugin) bool { return p.name == line.value })
		if i < 0 {
			r.failf(line, "no plugin_load above has the name %q", line.value)
			return
		}
		l := r.currentListener(line)
		r.plugin, l.plugins, l.lines = r.plugins[i], append(l.plugins, r.plugins[i]), append(l.lines, line)
		r.plugin.lines = append(r.plugin.lines, line)
		return
	}
	r.plugin = &plugin{head: line, path: line.value}
	r.plugins = append(r.plugins, r.plugin)
	switch {
	case line.key == "plugin_load":
		r.plugin.name, r.plugin.path = cutWord(line.value)
	case line.key == "plugin" && r.global.on("per_listener_settings"):
		l := r.currentListener(line)
		l.plugins = append(l.plugins, r.plugin)
	default:
		r.plugin.global = true
	}
}

func (r *reader) takePluginOption(line *Line, option string) {
	p := r.plugin
	switch {
	case p == nil:
		r.failf(line, "%s needs a plugin line above it, in the same file", line.key)
	case option != p.role() || option != "password_file" && option != "acl_file":
		line.Text, p.lines = line.key+" "+hidden, append(p.lines, line)
	case !r.parseValue(line, path):
	case option == "password_file":
		p.passwords = line.value
	default:
		p.acl = line.value
	}
}

func (c *converter) judgePlugins() {
	for _, p := range c.plugins {
		for _, line := range append(p.lines, p.head) {
			switch role := p.role(); {
			case role == "persist_sqlite":
				line.say(Changed, "Weir keeps everything in its own data folder, and does not read Mosquitto's")
			case p.authFiles != authFiles{}:
				line.say(Changed, "Weir reads the %s itself", role)
			default:
				line.say(Unsupported, "Weir has no plugins")
			}
		}
	}
}

// admit works out who Mosquitto let in by a listener, or says why Weir cannot do the same.
func (c *converter) admit(l *listener) string {
	if why := c.findAuthFiles(l); why != "" {
		return why
	}
	own := l.settings["allow_anonymous"]
	for _, line := range l.lines { // the two have one meaning, so the later counts
		if line.key == "allow_anonymous" || line.key == "listener_allow_anonymous" {
			own = line
		}
	}
	if line := cmp.Or(own, c.global["allow_anonymous"]); line != nil {
		l.anonymous = line.number != 0
	} else {
		l.anonymous = l.local || c.version == v1 && l.passwords+c.global.text("psk_file")+l.text("psk_file") == ""
	}
	if why := l.admitCertificates(); why != "" {
		return why
	}
	if l.on("use_username_as_clientid") {
		rules, err := textfile.Read(l.acl)
		if l.acl != "" && (err != nil || bytes.Contains(rules, []byte("%c"))) {
			return "Weir has no use_username_as_clientid, so a client could choose the %c of the ACL; write %u there"
		}
		l.anonymous = l.anonymous && l.authFiles == authFiles{} // Mosquitto refused a client with no user name
	}
	return ""
}

func (c *converter) findAuthFiles(l *listener) string {
	sources := []authFiles{{l.text("password_file"), l.text("acl_file")}, {c.global.text("password_file"), c.global.text("acl_file")}}
	for _, p := range c.plugins {
		if !p.global && !slices.Contains(l.plugins, p) {
			continue
		}
		if role := p.role(); role == "" || strings.HasSuffix(role, "_file") && p.authFiles == (authFiles{}) {
			return "the plugin " + filepath.Base(p.path) + " may decide who gets in; put its users in a password_file and an acl_file"
		}
		sources = append(sources, p.authFiles)
	}
	for _, s := range sources {
		l.passwords, l.acl = cmp.Or(l.passwords, s.passwords), cmp.Or(l.acl, s.acl)
		if cmp.Or(s.passwords, l.passwords) != l.passwords || cmp.Or(s.acl, l.acl) != l.acl {
			return "it has two password files or two ACL files, and Weir takes one of each; join them"
		}
	}
	return ""
}

func (l *listener) admitCertificates() string {
	named := l.on("use_identity_as_username") || l.on("use_subject_as_username")
	unused := func(why string, keys ...string) {
		for _, key := range keys {
			if l.text(key) != "false" {
				l.settings[key].say(Changed, "%s", why)
			}
		}
	}
	switch {
	case !l.secure():
		unused("left out, as it did nothing without certfile", "require_certificate", "use_identity_as_username", "use_subject_as_username", "crlfile")
		return ""
	case !l.on("require_certificate") && named:
		return "it let nobody in, as it named clients by certificates that it did not ask for; add require_certificate true"
	case !l.on("require_certificate"):
		unused("left out, as no client is asked for a certificate; an intermediate CA of the server's belongs in cert_file", "cafile", "capath", "crlfile")
		return ""
	}
	if l.clientCA = authority(l.settings["cafile"], l.settings["capath"], "client_ca_file"); l.clientCA == "" {
		return "it requires certificates, and has no CA to check them by"
	}
	switch {
	case l.on("use_identity_as_username"):
		l.identity = "common-name"
	case named:
		l.identity = "subject"
	default:
		l.identity = "none"
	}
	l.anonymous = l.anonymous && !named
	return ""
}

// widenedBy says how a listener would be more open with these files than with its own, if it would.
func (l *listener) widenedBy(files authFiles) string {
	const one = ", and Weir has one for all listeners; join the files, or run a second Weir"
	switch {
	case l.closed() && files.passwords != "":
		return "it had no password file and no anonymous clients, and would now admit the users of " + files.passwords
	case l.acl != "" && l.acl != files.acl:
		return "it has an ACL file of its own" + one
	case l.passwords == "" || l.passwords == files.passwords || l.byCertificate():
		return ""
	}
	return "it has a password file of its own" + one
}

// chooseAuth returns the one pair of files that serves the most listeners.
func chooseAuth(listeners []*listener) (best authFiles) {
	most := 0
	for _, one := range listeners {
		for _, other := range listeners {
			files, served := authFiles{one.passwords, other.acl}, 0
			for _, l := range listeners {
				if !l.closed() && l.widenedBy(files) == "" {
					served++
				}
			}
			if served > most {
				best, most = files, served
			}
		}
	}
	return best
}

func (c *converter) writeAuth(files authFiles, listeners []*listener) {
	if files != (authFiles{}) {
		c.out.header("[auth]")
		c.file("password_file", files.passwords)
		c.file("acl_file", files.acl)
	}
	for _, line := range c.Lines {
		if key := strings.TrimPrefix(line.key, "plugin_opt_"); line.Verdict == Kept &&
			(key == "password_file" && line.value != files.passwords || key == "acl_file" && line.value != files.acl) {
			line.say(Unsupported, "no converted listener needs it")
		}
	}
	for _, l := range listeners {
		switch {
		case l.closed():
			c.notef("%s admits nobody, as it has no password file and no anonymous clients. Add users with weir passwd.", l.url())
		case l.acl != files.acl:
			l.head.say(Changed, "%s had no ACL, and now has the one that all listeners share: its clients need rules in %s", l.url(), files.acl)
		case l.passwords != files.passwords && !l.byCertificate():
			l.head.say(Changed, "%s had no password file: a client that gives a user name is now checked against %s", l.url(), files.passwords)
		case l.passwords == "" && l.acl != "" && !l.byCertificate():
			c.notef("On %s Mosquitto took a client's word for its user name. To Weir such a client is anonymous: give it a password with weir passwd.", l.url())
		}
		if l.anonymous && l.clientCA == "" && l.acl == "" && !isLoopback(l.url()) {
			c.notef("Whoever reaches %s may read and write every topic, as before.", l.url())
		}
	}
}
