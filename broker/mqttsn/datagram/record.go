package datagram

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"slices"

	"github.com/pion/dtls/v3"
	"github.com/pion/dtls/v3/pkg/crypto/ciphersuite"
	"github.com/pion/dtls/v3/pkg/crypto/prf"
	"github.com/pion/dtls/v3/pkg/protocol"
	"github.com/pion/dtls/v3/pkg/protocol/alert"
	"github.com/pion/dtls/v3/pkg/protocol/recordlayer"
)

const (
	changeCipherSpec = protocol.ContentTypeChangeCipherSpec
	alertRecord      = protocol.ContentTypeAlert
	handshakeRecord  = protocol.ContentTypeHandshake
	applicationData  = protocol.ContentTypeApplicationData
	withConnectionID = protocol.ContentTypeConnectionID

	headerSize = recordlayer.FixedHeaderSize
	nonceSize  = 8
	// idSize is the size of the connection IDs that a listener gives out.
	idSize = 6
)

type connectionID [idSize]byte

// record is one DTLS record, with its header: RFC 6347 §4.1, and RFC 9146 §4.
type record []byte

// nextRecord splits the first record off a datagram whose connection IDs have
// this size. It returns nil if there is none.
func nextRecord(datagram []byte, idSize int) (r record, rest []byte) {
	if r = datagram; len(r) < headerSize || r[1] != protocol.Version1_2.Major || r.epoch() > 1 {
		return nil, nil
	}
	header := headerSize
	if r.kind() == withConnectionID && r.epoch() == 1 {
		header += idSize
	} else if r.kind() < changeCipherSpec || r.kind() > applicationData {
		return nil, nil
	}
	if len(r) < header {
		return nil, nil
	}
	end := header + int(binary.BigEndian.Uint16(r[header-2:]))
	if end > len(r) {
		return nil, nil
	}
	return r[:end:end], datagram[end:]
}

func (r record) kind() protocol.ContentType { return protocol.ContentType(r[0]) }
func (r record) epoch() uint16              { return binary.BigEndian.Uint16(r[3:]) }
func (r record) sequence() uint64 {
	return binary.BigEndian.Uint64(r[3:]) & recordlayer.MaxSequenceNumber
}
func (r record) id() connectionID { return connectionID(r[11:]) }

// renumber sets the sequence number of a record of epoch 0, where nothing vouches for it.
func (r record) renumber(sequence uint64) {
	binary.BigEndian.PutUint64(r[3:], sequence&recordlayer.MaxSequenceNumber)
}

// plainRecord returns a record of epoch 0.
func plainRecord(kind protocol.ContentType, sequence uint64, content []byte) record {
	r := make(record, headerSize, headerSize+len(content))
	r[0], r[1], r[2] = byte(kind), protocol.Version1_2.Major, protocol.Version1_2.Minor
	r.renumber(sequence)
	binary.BigEndian.PutUint16(r[11:], uint16(len(content)))
	return append(r, content...)
}

func fatalAlert(sequence uint64, why alert.Description) record {
	return plainRecord(alertRecord, sequence, []byte{byte(alert.Fatal), byte(why)})
}

// suite is a cipher suite that is served. They are all AEAD, and all AES.
type suite struct {
	id               dtls.CipherSuiteID
	psk, gcm         bool
	keySize, tagSize int
}

func suites() []suite {
	return []suite{
		{dtls.TLS_PSK_WITH_AES_128_GCM_SHA256, true, true, 16, 16},
		{dtls.TLS_PSK_WITH_AES_128_CCM_8, true, false, 16, 8},
		{dtls.TLS_PSK_WITH_AES_128_CCM, true, false, 16, 16},
		{dtls.TLS_PSK_WITH_AES_256_CCM_8, true, false, 32, 8},
		{dtls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, false, true, 16, 16},
		{dtls.TLS_ECDHE_ECDSA_WITH_AES_128_CCM_8, false, false, 16, 8},
		{dtls.TLS_ECDHE_ECDSA_WITH_AES_128_CCM, false, false, 16, 16},
		{dtls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, false, true, 32, 16},
		{dtls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, false, true, 16, 16},
		{dtls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, false, true, 32, 16},
	}
}

// suiteIDs lists the suites for pre-shared keys, or those for certificates.
func suiteIDs(psk bool) (ids []dtls.CipherSuiteID) {
	for _, s := range suites() {
		if s.psk == psk {
			ids = append(ids, s.id)
		}
	}
	return ids
}

// aead is pion's protection of records.
type aead interface {
	Encrypt(*recordlayer.RecordLayer, []byte) ([]byte, error)
	Decrypt(recordlayer.Header, []byte) ([]byte, error)
}

// protection is the server's keys for epoch 1.
type protection struct {
	aead
	tagSize int
}

// newProtection derives the keys of one of the suites: RFC 5246 §6.3.
func newProtection(id dtls.CipherSuiteID, master, clientRandom, serverRandom []byte) (p protection, err error) {
	const saltSize = 4
	all := suites()
	s, hash := all[slices.IndexFunc(all, func(s suite) bool { return s.id == id })], sha256.New
	if s.gcm && s.keySize == 32 {
		hash = sha512.New384
	}
	k, err := prf.GenerateEncryptionKeys(master, clientRandom, serverRandom, 0, s.keySize, saltSize, hash)
	if err != nil {
		return p, err
	}
	if p.tagSize = s.tagSize; s.gcm {
		p.aead, err = ciphersuite.NewGCM(k.ServerWriteKey, k.ServerWriteIV, k.ClientWriteKey, k.ClientWriteIV)
	} else {
		p.aead, err = ciphersuite.NewCCM(ciphersuite.CCMTagLen(s.tagSize), k.ServerWriteKey, k.ServerWriteIV, k.ClientWriteKey, k.ClientWriteIV)
	}
	return p, err
}

// open authenticates a record, and decrypts it in place. It spoils one that fails.
func (p protection) open(r record) (kind protocol.ContentType, content []byte, ok bool) {
	var header recordlayer.Header
	if kind = r.kind(); kind == changeCipherSpec { // which Decrypt would pass unchecked
		return 0, nil, false
	} else if kind == withConnectionID {
		header.ConnectionID = r[11 : 11+idSize]
	}
	plain, err := p.Decrypt(header, r)
	if err != nil {
		return 0, nil, false
	}
	if content = plain[header.Size():]; kind != withConnectionID {
		return kind, content, true
	}
	if content = bytes.TrimRight(content, "\x00"); len(content) == 0 {
		return 0, nil, false
	}
	return protocol.ContentType(content[len(content)-1]), content[:len(content)-1], true
}

// seal returns a record of epoch 1, for a peer that may have asked for a connection ID.
func (p protection) seal(kind protocol.ContentType, sequence uint64, peerID, content []byte) ([]byte, error) {
	layer := recordlayer.RecordLayer{Header: recordlayer.Header{ContentType: kind, Version: protocol.Version1_2, Epoch: 1, SequenceNumber: sequence}}
	var trailer []byte
	if len(peerID) > 0 {
		layer.Header.ContentType, layer.Header.ConnectionID, trailer = withConnectionID, peerID, []byte{byte(kind)}
	}
	header, err := layer.Header.Marshal() // it refuses a sequence number that has run out
	if err != nil {
		return nil, err
	}
	return p.Encrypt(&layer, slices.Concat(header, content, trailer))
}

// window refuses records that have been seen, or are too old to tell: RFC 6347 §4.1.2.6.
type window struct {
	next uint64 // above every number seen
	seen uint64 // bit n is for next-1-n
}

// admit notes an authentic record, and reports whether it is new, and whether the newest.
func (w *window) admit(sequence uint64) (fresh, newest bool) {
	if sequence >= w.next {
		w.seen, w.next = w.seen<<(sequence+1-w.next)|1, sequence+1
		return true, true
	}
	bit := uint64(1) << (w.next - 1 - sequence) // 0 beyond the window
	fresh = bit&^w.seen != 0
	w.seen |= bit
	return fresh, false
}
