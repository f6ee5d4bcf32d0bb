package datagram

import (
	"sync"
	"time"

	"github.com/pion/dtls/v3"

	"weir/internal/ring"
)

// sessionLife is how long a session can be resumed, as RFC 5246 §F.1.4 suggests.
const sessionLife = 24 * time.Hour

// sessions holds the newest sessions, in memory only. pion resumes one only if
// its pre-shared key is unchanged.
type sessions struct {
	mu    sync.Mutex
	byID  map[string]*session
	order ring.Ring[string]
}

type session struct {
	dtls.Session
	made time.Time
}

// sessionStore implements dtls.SessionStore.
type sessionStore struct{ listener *Listener }

func (store sessionStore) Set(id []byte, made dtls.Session) error {
	s, key := &store.listener.sessions, string(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID = map[string]*session{}
	}
	s.byID[key] = &session{made, time.Now()}
	for s.order.Push(key); s.order.Len() > store.listener.opts.Load().MaxPeers; {
		delete(s.byID, s.order.Pop())
	}
	return nil
}

func (store sessionStore) Get(id []byte) (dtls.Session, error) {
	s := &store.listener.sessions
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.byID[string(id)]; found != nil && time.Since(found.made) < sessionLife {
		return found.Session, nil
	}
	return dtls.Session{}, nil
}

func (store sessionStore) Del(id []byte) error {
	s := &store.listener.sessions
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byID, string(id))
	return nil
}
