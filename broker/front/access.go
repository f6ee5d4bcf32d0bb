package front

import (
	"context"
	"net/http"
	"time"

	"weir/broker/auth"
	"weir/broker/transport"
)

// Admit lets in a connection's client, which gave this login, or says why not.
func Admit(door *auth.Door, link *transport.Conn, login auth.Credentials) (*auth.Pass, error) {
	if err := link.Settle(); err != nil {
		return nil, crowded{err}
	}
	proved := link.Identity()
	login.Chain, login.Key = proved.Chain, proved.Key
	return door.Admit(link.Remote(), login)
}

// crowded is an auth.ErrBusy with a cause of its own.
type crowded struct{ error }

func (crowded) Is(target error) bool { return target == auth.ErrBusy }

// Challenge asks an HTTP client for a login.
const Challenge = `Basic realm="Weir", charset="UTF-8"`

// AdmitRequest is Admit for an HTTP request, by its Basic login. The request
// that it returns ends if the pass is revoked. The caller must release the pass.
func AdmitRequest(door *auth.Door, r *http.Request, client string) (*http.Request, *auth.Pass, error) {
	user, password, _ := r.BasicAuth()
	pass, err := Admit(door, transport.ConnOf(r), auth.Credentials{User: user, Password: password, Client: client})
	if err != nil {
		return r, nil, err
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	pass.Hold(canceller(cancel))
	return r.WithContext(ctx), pass, nil
}

type canceller context.CancelCauseFunc

func (cancel canceller) Revoke(cause error) { cancel(cause) }

// The states of a client.
const (
	Connected = "connected"
	Asleep    = "asleep"
	Offline   = "offline"
)

// Client describes a client, or the session that it has left.
type Client struct {
	ID string `json:"id"`
	// User is empty if it is anonymous.
	User     string `json:"user,omitempty"`
	State    string `json:"state"`
	Remote   string `json:"remote,omitempty"`
	Protocol string `json:"protocol"`
	// Since is when it came or, if it is offline, left.
	Since time.Time `json:"since"`
}

// ClientDetail is a client, and what it takes messages from.
type ClientDetail struct {
	Client
	Subscriptions []Subscribed `json:"subscriptions"`
}

// Subscribed is one of a client's subscriptions.
type Subscribed struct {
	// Filter is as the client wrote it.
	Filter   string `json:"filter"`
	Selector string `json:"selector,omitempty"`
	QoS      byte   `json:"qos"`
	// Queue is where its messages wait.
	Queue string `json:"queue"`
}
