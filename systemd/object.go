package systemd

import (
	_ "embed" // the introspection data
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/godbus/dbus/v5"

	"weir"
)

// The gateway's name on the bus, which is its interface's too, and its object.
const (
	BusName = "weir.Gateway1"
	BusPath = "/weir/Gateway1"

	introspectable = "org.freedesktop.DBus.Introspectable"
)

//go:embed weir.Gateway1.xml
var introspection string

// node is the gateway's object, or one above it. godbus's Export is not used: it
// finds methods by reflection, and so keeps the linker from dropping any.
type node struct {
	*link
	path string
}

// LookupObject implements dbus.Handler.
func (n node) LookupObject(path dbus.ObjectPath) (dbus.ServerObject, bool) {
	n.ready.Wait()
	return node{n.link, string(path)}, n.conn != nil && (path == "/" || path == "/weir" || path == BusPath)
}

// LookupInterface implements dbus.ServerObject. The bus's policy goes by
// interface, so a method is found only under its own, or under none.
func (n node) LookupInterface(name string) (dbus.Interface, bool) {
	all := map[string]methods{introspectable: {"Introspect": {"", n.introspect}}}
	if n.path == BusPath {
		all[properties] = methods{"Get": {"ss", n.get}, "GetAll": {"s", n.getAll}, "Set": {"ssv", n.set}}
		all[BusName] = methods{
			"Reload":       {"", n.act("Reload", func([]any) error { return n.gateway.Reload() })},
			"PauseBridge":  {"s", n.act("PauseBridge", func(args []any) error { return n.gateway.PauseBridge(args[0].(string)) })},
			"ResumeBridge": {"s", n.act("ResumeBridge", func(args []any) error { return n.gateway.ResumeBridge(args[0].(string)) })},
		}
	}
	if name != "" {
		return all[name], all[name] != nil
	}
	merged := methods{}
	for _, some := range all {
		maps.Copy(merged, some)
	}
	return merged, true
}

type methods map[string]method

// LookupMethod implements dbus.Interface.
func (m methods) LookupMethod(name string) (dbus.Method, bool) {
	found, ok := m[name]
	return found, ok
}

// method is a dbus.Method whose arguments have been checked against its signature.
type method struct {
	signature string
	do        handler
}

type handler func(sender string, args []any) ([]any, error)

// DecodeArguments implements dbus.ArgumentDecoder, which leaves godbus no use for the last four methods.
func (m method) DecodeArguments(_ *dbus.Conn, sender string, msg *dbus.Message, args []any) ([]any, error) {
	if got, _ := msg.Headers[dbus.FieldSignature].Value().(dbus.Signature); got.String() != m.signature {
		return nil, busError("InvalidArgs", "the arguments are %q, and should be %q", got, m.signature)
	}
	return append([]any{sender}, args...), nil
}

func (m method) Call(args ...any) ([]any, error) { return m.do(args[0].(string), args[1:]) }
func (method) NumArguments() int                 { return 0 }
func (method) NumReturns() int                   { return 0 }
func (method) ArgumentValue(int) any             { return nil }
func (method) ReturnValue(int) any               { return nil }

func busError(kind, format string, args ...any) error {
	return dbus.NewError("org.freedesktop.DBus.Error."+kind, []any{busText(fmt.Sprintf(format, args...))})
}

// busText returns text as the bus takes it: UTF-8, without NUL.
func busText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

func (n node) introspect(string, []any) ([]any, error) {
	if n.path == BusPath {
		return []any{introspection}, nil
	}
	child, _, _ := strings.Cut(strings.TrimPrefix(BusPath[len(n.path):], "/"), "/")
	return []any{`<node><node name="` + child + `"/></node>`}, nil
}

// act makes a method of a change, which the bus has allowed its sender, and logs who that was.
func (l *link) act(name string, change func(args []any) error) handler {
	return func(sender string, args []any) ([]any, error) {
		by := "D-Bus " + sender
		var uid uint32
		if call(l.conn.Context(), l.conn.BusObject(), 0, busDaemon+".GetConnectionUnixUser", sender).Store(&uid) == nil { // or it has left
			by = fmt.Sprint("D-Bus uid ", uid)
		}
		var refusal error
		outcome := "done"
		if err := change(args); err != nil {
			refusal, outcome = busError("Failed", "%v", err), err.Error()
		}
		l.log.Info("management call", "call", name, "by", by, "request", fmt.Sprint(args...), "outcome", outcome)
		return nil, refusal
	}
}

// busBridge is an element of the Bridges property.
type busBridge struct {
	Name, State, Server string
	Waiting             uint64
}

func (l *link) properties() map[string]dbus.Variant {
	s, bridges := l.gateway.Summary(), []busBridge{}
	for _, b := range s.Bridges {
		bridges = append(bridges, busBridge{busText(b.Name), b.State, busText(b.Server), b.Waiting})
	}
	return map[string]dbus.Variant{
		"Uplink": dbus.MakeVariant(s.Uplink), "Backlog": dbus.MakeVariant(s.Backlog), "Bridges": dbus.MakeVariant(bridges),
		"StoreFull": dbus.MakeVariant(s.StoreFull), "Metered": dbus.MakeVariant(s.Metered),
		"Clock": dbus.MakeVariant(string(s.Clock.State)), "Version": dbus.MakeVariant(weir.Version()),
	}
}

// propertiesOf returns those of one of the object's interfaces, or of all.
func (l *link) propertiesOf(name string) (map[string]dbus.Variant, error) {
	switch name {
	case BusName, "":
		return l.properties(), nil
	case properties, introspectable, "org.freedesktop.DBus.Peer":
		return map[string]dbus.Variant{}, nil
	}
	return nil, busError("UnknownInterface", "there is no interface %q", name)
}

func (l *link) getAll(_ string, args []any) ([]any, error) {
	all, err := l.propertiesOf(args[0].(string))
	return []any{all}, err
}

func (l *link) get(_ string, args []any) ([]any, error) {
	all, err := l.propertiesOf(args[0].(string))
	value, ok := all[args[1].(string)]
	if err == nil && !ok {
		err = busError("UnknownProperty", "there is no property %q", args[1])
	}
	return []any{value}, err
}

func (l *link) set(sender string, args []any) ([]any, error) {
	if _, err := l.get(sender, args); err != nil {
		return nil, err
	}
	return nil, busError("PropertyReadOnly", "%s cannot be set", args[1])
}

// tellChanges signals the properties that differ from those last told, and returns them all.
func (l *link) tellChanges(told map[string]dbus.Variant) map[string]dbus.Variant {
	now := l.properties()
	changed := maps.Clone(now)
	maps.DeleteFunc(changed, func(name string, value dbus.Variant) bool {
		return reflect.DeepEqual(value.Value(), told[name].Value())
	})
	if len(changed) > 0 && l.conn.Emit(BusPath, properties+".PropertiesChanged", BusName, changed, []string{}) != nil {
		return told
	}
	return now
}
